//! Declares one queue. A queue that already exists is adopted as it is, and is never changed or
//! deleted.
//!
//! AMQP has no way to ask for a queue's arguments, but the broker's refusal of a declare names one
//! argument that differs. The host takes over the broker's value and declares again, until the
//! broker accepts.

use std::collections::{BTreeMap, BTreeSet};

use lapin::options::QueueDeclareOptions;

use super::{
    Broker, BrokerError,
    drift::{DeclaredQueue, Difference},
    error::Refusal,
    plan::{QueuePlan, Role, TYPE},
    wire,
    wire::short_string,
};
use crate::{
    config::QueueKind,
    model::{Table, Value},
};

/// The next declare to try, and the ways in which it has come to differ from the plan.
struct Declaration<'a> {
    plan: &'a QueuePlan,
    kind: QueueKind,
    options: QueueDeclareOptions,
    arguments: Table,
    drift: BTreeMap<String, Difference>,
    /// The arguments that a refusal has named. Adopting the same argument twice could loop for
    /// ever.
    refused_arguments: BTreeSet<String>,
    /// The values of `x-queue-type` that have not been refused yet. `None` stands for no such
    /// argument, which is what some classic queues have on RabbitMQ 3.
    untried_types: Vec<Option<Value>>,
}

/// The broker's answer to one declare.
enum DeclareReply {
    Accepted {
        messages: u32,
    },
    /// The broker refused, because the existing queue has another value for `argument`.
    Differs {
        argument: String,
        current: CurrentValue,
    },
    /// The broker refused, and named no argument.
    Unexplained(BrokerError),
}

/// The existing queue's value for an argument, as a refusal reports it.
#[derive(Debug, PartialEq)]
enum CurrentValue {
    /// This holds `None` if the queue does not have the argument.
    Known(Option<Value>),
    /// The value is missing, because the broker cuts a refusal at 255 bytes and a long queue name
    /// can fill them.
    Truncated,
}

impl Broker {
    /// Creates the planned queue, or adopts the queue that already has its name.
    pub(super) async fn declare(&self, plan: &QueuePlan) -> Result<DeclaredQueue, BrokerError> {
        // The host only publishes to an output queue, so any type of queue will do.
        if plan.role == Role::Output
            && let Some(depth) = self.depth(&plan.name).await?
        {
            return Ok(DeclaredQueue {
                plan: plan.clone(),
                is_unconfirmed: false,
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
                DeclareReply::Accepted { .. }
                    if self.is_quorum_accepted_as_classic(&declaration).await? =>
                {
                    declaration
                        .adopt_type(CurrentValue::Known(Some(type_argument(QueueKind::Quorum))))?;
                }
                DeclareReply::Accepted { messages } => {
                    let Declaration { kind, drift, .. } = declaration;
                    return Ok(DeclaredQueue {
                        plan: plan.clone(),
                        is_unconfirmed: false,
                        kind,
                        messages,
                        drift: Some(drift),
                    });
                }
                DeclareReply::Differs { argument, current } if argument == TYPE => {
                    declaration.adopt_type(current)?
                }
                DeclareReply::Differs {
                    argument,
                    current: CurrentValue::Known(actual),
                } if declaration.refused_arguments.insert(argument.clone()) => {
                    declaration.adopt_argument(argument, actual);
                }
                DeclareReply::Differs { .. } => break BrokerError::Missing(plan.name.clone()),
                DeclareReply::Unexplained(refusal) => break refusal,
            }
        };
        // The queue's arguments could not be worked out. If the queue exists, it is used all the
        // same. Otherwise the refusal is the error.
        let messages = self.depth(&plan.name).await?.ok_or(refusal)?.messages;
        Ok(DeclaredQueue {
            plan: plan.clone(),
            is_unconfirmed: false,
            kind: declaration.kind,
            messages,
            drift: None,
        })
    }

    /// Returns whether the broker accepted a declare of a classic queue, although the queue is a
    /// quorum queue. The broker does that when `relaxed_checks_on_redeclaration` is set.
    ///
    /// To find out, this declares the queue again as a quorum queue. A classic queue never accepts
    /// that, and its type is then the only argument that differs.
    async fn is_quorum_accepted_as_classic(
        &self,
        accepted: &Declaration<'_>,
    ) -> Result<bool, BrokerError> {
        if accepted.kind == QueueKind::Quorum {
            return Ok(false);
        }
        let mut arguments = accepted.arguments.clone();
        arguments.insert(TYPE.to_owned(), type_argument(QueueKind::Quorum));
        Ok(match self.try_declare(accepted, &arguments).await? {
            DeclareReply::Accepted { .. } => true,
            DeclareReply::Differs { argument, .. } => argument != TYPE,
            DeclareReply::Unexplained(_) => false,
        })
    }

    async fn try_declare(
        &self,
        declaration: &Declaration<'_>,
        arguments: &Table,
    ) -> Result<DeclareReply, BrokerError> {
        let name = short_string(&declaration.plan.name)?;
        let arguments = wire::table(arguments)?;
        match self
            .admin_request(async |channel| {
                Ok(channel
                    .queue_declare(name, declaration.options, arguments)
                    .await?)
            })
            .await
        {
            Ok(queue) => Ok(DeclareReply::Accepted {
                messages: queue.message_count(),
            }),
            Err(BrokerError::Refused {
                kind: Refusal::Precondition,
                text,
            }) => Ok(match parse_mismatch(&text) {
                Some((argument, current)) => DeclareReply::Differs { argument, current },
                None => DeclareReply::Unexplained(BrokerError::Refused {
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
            refused_arguments: BTreeSet::new(),
            untried_types: vec![
                Some(type_argument(QueueKind::Quorum)),
                Some(type_argument(QueueKind::Classic)),
                None,
            ],
        }
    }

    /// Takes over the broker's value for one argument or flag.
    fn adopt_argument(&mut self, name: String, actual: Option<Value>) {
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
        self.record_difference(
            name,
            Difference {
                wanted,
                actual: actual.map(|value| value.to_text()),
            },
        );
    }

    /// Changes to the existing queue's type, and to the arguments that the plan has for that type.
    /// A stream is refused, because its consumers start at its end and would skip what it holds.
    fn adopt_type(&mut self, current: CurrentValue) -> Result<(), BrokerError> {
        let refused = self.arguments.remove(TYPE);
        self.untried_types.retain(|untried| *untried != refused);
        let actual = match current {
            CurrentValue::Known(actual) if self.untried_types.contains(&actual) => actual,
            CurrentValue::Known(actual) => return Err(self.unsupported_type(actual)),
            CurrentValue::Truncated => self
                .untried_types
                .first()
                .cloned()
                .ok_or_else(|| self.unsupported_type(None))?,
        };
        let kind = if actual == Some(type_argument(QueueKind::Quorum)) {
            QueueKind::Quorum
        } else {
            QueueKind::Classic
        };
        let before = self.planned_arguments(self.kind);
        let after = self.planned_arguments(kind);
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
        self.record_difference(
            TYPE.to_owned(),
            Difference {
                wanted: Some(self.plan.kind.to_string()),
                actual: Some(kind.to_string()),
            },
        );
        Ok(())
    }

    /// Returns the arguments that the plan would have for a queue of type `kind`.
    fn planned_arguments(&self, kind: QueueKind) -> Table {
        let plan = QueuePlan {
            kind,
            ..self.plan.clone()
        };
        plan.arguments()
    }

    fn record_difference(&mut self, name: String, difference: Difference) {
        if difference.wanted == difference.actual {
            self.drift.remove(&name);
        } else {
            self.drift.insert(name, difference);
        }
    }

    fn unsupported_type(&self, kind: Option<Value>) -> BrokerError {
        let kind = kind.map_or_else(|| "stream".to_owned(), |kind| kind.to_text());
        BrokerError::UnsupportedType {
            queue: self.plan.name.clone(),
            kind,
            role: self.plan.role,
        }
    }
}

/// Returns the value of `x-queue-type` for `kind`.
fn type_argument(kind: QueueKind) -> Value {
    kind.to_string().into()
}

/// Returns the argument that a refusal names, and the queue's value for it. The broker reports
/// these only in the refusal's text.
fn parse_mismatch(refusal: &str) -> Option<(String, CurrentValue)> {
    let (name, rest) = refusal
        .split_once("inequivalent arg '")?
        .1
        .split_once('\'')?;
    let current = match rest.rsplit_once(" but current is ") {
        Some((_, "none")) => CurrentValue::Known(None),
        Some((_, text)) if let Some(value) = parse_value(name, text) => {
            CurrentValue::Known(Some(value))
        }
        _ => CurrentValue::Truncated,
    };
    Some((name.to_owned(), current))
}

/// Parses a value in a refusal, which is written as `the value '5' of type 'byte'` or as `'5'`.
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
    fn a_refusal_gives_the_current_value_unless_it_was_truncated() {
        let current = |name: &str, ending: &str| {
            let refusal = format!(
                "PRECONDITION_FAILED - inequivalent arg '{name}' for queue 'q' \
                 in vhost '/': received {ending}"
            );
            parse_mismatch(&refusal).unwrap().1
        };
        let known = |value: Value| CurrentValue::Known(Some(value));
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
            CurrentValue::Known(None)
        );
        assert_eq!(
            current("x-message-ttl", "'1' but current is '3153..."),
            CurrentValue::Truncated
        );
    }
}
