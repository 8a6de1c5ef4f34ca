//! Declaring one queue. A queue that exists is adopted as it is, and never changed or deleted.
//!
//! AMQP cannot ask for a queue's arguments, but each refused declare names one that differs. The
//! host takes over the broker's value and declares again, until the two agree.

use std::collections::{BTreeMap, BTreeSet};

use lapin::options::QueueDeclareOptions;

use super::{
    Broker, BrokerError,
    drift::{DeclaredQueue, Difference},
    error::Refusal,
    plan::{QueuePlan, Role, TYPE},
    wire,
    wire::short,
};
use crate::{
    config::QueueKind,
    model::{Table, Value},
};

/// The next declare to try, and how it has come to differ from the plan.
struct Declaration<'a> {
    plan: &'a QueuePlan,
    kind: QueueKind,
    options: QueueDeclareOptions,
    arguments: Table,
    drift: BTreeMap<String, Difference>,
    /// The arguments that the broker has objected to. A second objection would start a loop.
    objections: BTreeSet<String>,
    /// The values of `x-queue-type` that have not been refused yet. RabbitMQ 3 has none for some classic queues.
    untried_types: Vec<Option<Value>>,
}

enum Reply {
    Accepted {
        messages: u32,
    },
    Differs {
        argument: String,
        current: Current,
    },
    /// The broker refused, and named no argument.
    Unexplained(BrokerError),
}

/// What a refusal says of the queue's own value for an argument.
#[derive(Debug, PartialEq)]
enum Current {
    Known(Option<Value>),
    /// The broker cuts a refusal at 255 bytes, which a long queue name can fill.
    CutShort,
}

impl Broker {
    pub(super) async fn declare(&self, plan: &QueuePlan) -> Result<DeclaredQueue, BrokerError> {
        // The host only publishes to an output queue, so any type of queue will do.
        if plan.role == Role::Output
            && let Some(depth) = self.depth(&plan.name).await?
        {
            return Ok(DeclaredQueue {
                plan: plan.clone(),
                kind: plan.kind,
                messages: depth.messages,
                drift: None,
            });
        }
        let mut declaration = Declaration::new(plan);
        let refusal = loop {
            match self
                .try_declare(&declaration, &declaration.arguments)
                .await?
            {
                Reply::Accepted { .. } if self.is_quorum_in_disguise(&declaration).await? => {
                    declaration.adopt_type(Current::Known(Some(type_of(QueueKind::Quorum))))?;
                }
                Reply::Accepted { messages } => {
                    let Declaration { kind, drift, .. } = declaration;
                    return Ok(DeclaredQueue {
                        plan: plan.clone(),
                        kind,
                        messages,
                        drift: Some(drift),
                    });
                }
                Reply::Differs { argument, current } if argument == TYPE => {
                    declaration.adopt_type(current)?
                }
                Reply::Differs {
                    argument,
                    current: Current::Known(actual),
                } if declaration.objections.insert(argument.clone()) => {
                    declaration.adopt(argument, actual);
                }
                Reply::Differs { .. } => break BrokerError::Missing(plan.name.clone()),
                Reply::Unexplained(refusal) => break refusal,
            }
        };
        let messages = self.depth(&plan.name).await?.ok_or(refusal)?.messages;
        Ok(DeclaredQueue {
            plan: plan.clone(),
            kind: declaration.kind,
            messages,
            drift: None,
        })
    }

    /// With `relaxed_checks_on_redeclaration`, a quorum queue accepts being declared as classic.
    /// A classic queue never accepts the opposite, and its type is then the only thing that differs.
    async fn is_quorum_in_disguise(&self, accepted: &Declaration<'_>) -> Result<bool, BrokerError> {
        if accepted.kind == QueueKind::Quorum {
            return Ok(false);
        }
        let mut arguments = accepted.arguments.clone();
        arguments.insert(TYPE.to_owned(), type_of(QueueKind::Quorum));
        Ok(match self.try_declare(accepted, &arguments).await? {
            Reply::Accepted { .. } => true,
            Reply::Differs { argument, .. } => argument != TYPE,
            Reply::Unexplained(_) => false,
        })
    }

    async fn try_declare(
        &self,
        declaration: &Declaration<'_>,
        arguments: &Table,
    ) -> Result<Reply, BrokerError> {
        let name = short(&declaration.plan.name)?;
        let arguments = wire::table(arguments)?;
        match self
            .ask(async |channel| {
                Ok(channel
                    .queue_declare(name, declaration.options, arguments)
                    .await?)
            })
            .await
        {
            Ok(queue) => Ok(Reply::Accepted {
                messages: queue.message_count(),
            }),
            Err(BrokerError::Refused {
                kind: Refusal::Precondition,
                text,
            }) => Ok(match mismatch(&text) {
                Some((argument, current)) => Reply::Differs { argument, current },
                None => Reply::Unexplained(BrokerError::Refused {
                    kind: Refusal::Precondition,
                    text,
                }),
            }),
            Err(error) => Err(error),
        }
    }
}

impl<'a> Declaration<'a> {
    fn new(plan: &'a QueuePlan) -> Self {
        Self {
            plan,
            kind: plan.kind,
            options: QueueDeclareOptions::durable(),
            arguments: plan.arguments(),
            drift: BTreeMap::new(),
            objections: BTreeSet::new(),
            untried_types: vec![
                Some(type_of(QueueKind::Quorum)),
                Some(type_of(QueueKind::Classic)),
                None,
            ],
        }
    }

    /// Takes over the broker's value for one argument or flag.
    fn adopt(&mut self, name: String, actual: Option<Value>) {
        let wanted = match &*name {
            "durable" => Some(std::mem::replace(&mut self.options.durable, false).to_string()),
            "auto_delete" => {
                Some(std::mem::replace(&mut self.options.auto_delete, true).to_string())
            }
            _ => self.arguments.get(&name).map(Value::to_text),
        };
        match &actual {
            Some(value) if name.starts_with("x-") => {
                self.arguments.insert(name.clone(), value.clone())
            }
            _ => self.arguments.remove(&name),
        };
        self.note(
            name,
            Difference {
                wanted,
                actual: actual.map(|value| value.to_text()),
            },
        );
    }

    /// Changes to the queue's type, with the arguments that the plan has for that type.
    /// A stream is refused, because its consumers start at its end and would skip what it holds.
    fn adopt_type(&mut self, current: Current) -> Result<(), BrokerError> {
        let refused = self.arguments.remove(TYPE);
        self.untried_types.retain(|untried| *untried != refused);
        let actual = match current {
            Current::Known(actual) if self.untried_types.contains(&actual) => actual,
            Current::Known(actual) => return Err(self.unsupported(actual)),
            Current::CutShort => self
                .untried_types
                .first()
                .cloned()
                .ok_or_else(|| self.unsupported(None))?,
        };
        let kind = if actual == Some(type_of(QueueKind::Quorum)) {
            QueueKind::Quorum
        } else {
            QueueKind::Classic
        };
        let before = QueuePlan {
            kind: self.kind,
            ..self.plan.clone()
        }
        .arguments();
        let after = QueuePlan {
            kind,
            ..self.plan.clone()
        }
        .arguments();
        self.arguments
            .retain(|name, _| after.contains_key(name) || !before.contains_key(name));
        self.arguments.extend(
            after
                .into_iter()
                .filter(|(name, _)| !before.contains_key(name)),
        );
        self.arguments
            .extend(actual.map(|actual| (TYPE.to_owned(), actual)));
        self.kind = kind;
        self.note(
            TYPE.to_owned(),
            Difference {
                wanted: Some(self.plan.kind.to_string()),
                actual: Some(kind.to_string()),
            },
        );
        Ok(())
    }

    fn note(&mut self, name: String, difference: Difference) {
        if difference.wanted == difference.actual {
            self.drift.remove(&name);
        } else {
            self.drift.insert(name, difference);
        }
    }

    fn unsupported(&self, kind: Option<Value>) -> BrokerError {
        let kind = kind.map_or_else(|| "stream".to_owned(), |kind| kind.to_text());
        BrokerError::UnsupportedType {
            queue: self.plan.name.clone(),
            kind,
            role: self.plan.role,
        }
    }
}

fn type_of(kind: QueueKind) -> Value {
    kind.to_string().into()
}

/// The argument that a refusal names, and the queue's value for it.
fn mismatch(refusal: &str) -> Option<(String, Current)> {
    let (name, rest) = refusal
        .split_once("inequivalent arg '")?
        .1
        .split_once('\'')?;
    let current = match rest.rsplit_once(" but current is ") {
        Some((_, "none")) => Current::Known(None),
        Some((_, text)) if let Some(value) = parse_value(name, text) => Current::Known(Some(value)),
        _ => Current::CutShort,
    };
    Some((name.to_owned(), current))
}

fn parse_value(argument: &str, text: &str) -> Option<Value> {
    let typed = text
        .strip_prefix("the value '")
        .and_then(|typed| typed.strip_suffix('\'')?.rsplit_once("' of type '"));
    let (value, kind) =
        typed.or_else(|| Some((text.strip_prefix('\'')?.strip_suffix('\'')?, "")))?;
    let is_text = kind == "longstr" || argument.starts_with("x-dead-letter");
    Some(match (value.parse(), value.parse()) {
        (Ok(number), _) if !is_text => Value::I64(number),
        (_, Ok(flag)) if !is_text => Value::Bool(flag),
        _ => value.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_the_current_value_unless_it_was_cut_short() {
        let current = |name: &str, ending: &str| {
            let refusal = format!(
                "PRECONDITION_FAILED - inequivalent arg '{name}' for queue 'q' in vhost '/': received {ending}"
            );
            mismatch(&refusal).unwrap().1
        };
        let known = |value: Value| Current::Known(Some(value));
        assert_eq!(
            current("x-message-ttl", "'1' but current is '31536000000'"),
            known(Value::I64(31_536_000_000))
        );
        assert_eq!(
            current(
                "x-max-length",
                "none but current is the value '5' of type 'byte'"
            ),
            known(Value::I64(5))
        );
        assert_eq!(
            current(
                "x-dead-letter-exchange",
                "none but current is the value '' of type 'longstr'"
            ),
            known("".into())
        );
        assert_eq!(
            current("x-dead-letter-routing-key", "'a' but current is '7'"),
            known("7".into())
        );
        assert_eq!(
            current(
                "x-overflow",
                "the value 'a' of type 'longstr' but current is none"
            ),
            Current::Known(None)
        );
        assert_eq!(
            current("x-message-ttl", "'1' but current is '3153..."),
            Current::CutShort
        );
    }
}
