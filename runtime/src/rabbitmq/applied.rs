//! Uses a topology that an admin has applied, as a broker user with no `configure` permission.
//!
//! Such a user can ask whether a queue exists, but not what its arguments are, and it cannot create
//! the exclusive queue that is a lock. So `wharfage topology apply` leaves two things for it.
//!
//! - A **marker** is an exchange whose name has a hash of the queue's plan, and so says how well
//!   the queue fits that plan. It is bound to the queue and deletes itself with its last binding,
//!   so it cannot outlive the queue and vouch for another of the same name.
//! - A **guard** is an empty queue. Its exclusive consumer holds the lock.

use std::collections::BTreeMap;

use lapin::{
    ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::FieldTable,
};

use super::{
    Broker, BrokerError,
    drift::{DeclaredQueue, Difference},
    error::Refusal,
    plan::{BindingPlan, Plan, QueuePlan, Role, TYPE, guard_name},
    wire::{self, short_string},
};
use crate::{
    config::QueueKind,
    model::{Value, fingerprint},
};

/// A queue's name leaves room for `.ok-` and this many digits.
const HASH_DIGITS: usize = 10;

/// What a marker says about its queue.
#[derive(Clone, Copy)]
enum Fit {
    Exact,
    /// The queue has this type, and differs from its plan in ways that do not impair the host.
    Adopted(QueueKind),
    /// Messages could be lost in the queue.
    Unfit,
}

impl Broker {
    /// Creates the guards and the markers for queues that this client has just declared.
    pub async fn mark_as_applied(
        &self,
        plan: &Plan,
        declared: &[DeclaredQueue],
    ) -> Result<(), BrokerError> {
        for queue in declared
            .iter()
            .filter(|queue| queue.plan.role != Role::Output)
        {
            if queue.plan.role != Role::Archive {
                self.declare_guard(&queue.plan.name).await?;
            }
            let warnings = queue.warnings();
            let fit = if warnings.is_empty() {
                Fit::Exact
            } else if !warnings.iter().any(|warning| warning.impairs) {
                Fit::Adopted(queue.kind)
            } else if queue.plan.role == Role::Wait && queue.returns_messages() {
                // With no marker the queue is used, and health reports it.
                continue;
            } else {
                Fit::Unfit
            };
            self.declare_marker(
                &marker_name(&queue.plan, &plan.bindings, fit),
                &queue.plan.name,
            )
            .await?;
        }
        Ok(())
    }

    /// Only a classic queue can have an exclusive consumer.
    async fn declare_guard(&self, queue: &str) -> Result<(), BrokerError> {
        let name = short_string(&guard_name(queue))?;
        let classic = wire::table(&[(TYPE.to_owned(), "classic".into())].into())?;
        self.admin_request(async |channel| {
            channel
                .queue_declare(name, QueueDeclareOptions::durable(), classic)
                .await?;
            Ok(())
        })
        .await
    }

    async fn declare_marker(&self, marker: &str, queue: &str) -> Result<(), BrokerError> {
        let marker = short_string(marker)?;
        let queue = short_string(queue)?;
        let options = ExchangeDeclareOptions {
            durable: true,
            auto_delete: true,
            internal: true,
            ..ExchangeDeclareOptions::default()
        };
        self.admin_request(async |channel| {
            channel
                .exchange_declare(
                    marker.clone(),
                    ExchangeKind::Fanout,
                    options,
                    FieldTable::default(),
                )
                .await?;
            channel
                .queue_bind(
                    queue,
                    marker,
                    "".into(),
                    QueueBindOptions::default(),
                    FieldTable::default(),
                )
                .await?;
            Ok(())
        })
        .await
    }

    /// Returns a queue as far as its marker describes it. A missing output queue gives `None`,
    /// because it concerns only the plugin that publishes to it.
    pub(super) async fn find_applied(
        &self,
        plan: &QueuePlan,
        bindings: &[BindingPlan],
    ) -> Result<Option<DeclaredQueue>, BrokerError> {
        let messages = match self.depth(&plan.name).await? {
            Some(depth) => depth.messages,
            None if plan.role == Role::Output => return Ok(None),
            None => return Err(BrokerError::NotApplied(plan.name.clone())),
        };
        let mut found = DeclaredQueue {
            plan: plan.clone(),
            kind: plan.kind,
            messages,
            drift: None,
            is_unconfirmed: false,
        };
        if plan.role == Role::Output {
            return Ok(Some(found));
        }
        match self.find_marker(plan, bindings).await? {
            Some(Fit::Exact) => found.drift = Some(BTreeMap::new()),
            Some(Fit::Adopted(kind)) => {
                let difference = Difference {
                    wanted: Some("as configured".to_owned()),
                    actual: Some("as `wharfage topology apply` reports".to_owned()),
                };
                found.kind = kind;
                found.drift = Some([("its set-up".to_owned(), difference)].into());
            }
            Some(Fit::Unfit) => {}
            None => found.is_unconfirmed = true,
        }
        for binding in bindings.iter().filter(|binding| binding.queue == plan.name) {
            // A binding goes with its exchange, which may have been made anew. Binding needs no
            // `configure`.
            match self.bind_to_existing_exchange(binding).await {
                Ok(())
                | Err(BrokerError::Refused {
                    kind: Refusal::Access,
                    ..
                }) => {}
                Err(BrokerError::Refused {
                    kind: Refusal::NotFound,
                    ..
                }) => found.is_unconfirmed = true,
                Err(error) => return Err(error),
            }
        }
        Ok(Some(found))
    }

    async fn find_marker(
        &self,
        plan: &QueuePlan,
        bindings: &[BindingPlan],
    ) -> Result<Option<Fit>, BrokerError> {
        // A client that expected to declare does not lock with the guards, so it must not scan.
        if self.may_declare {
            return Ok(None);
        }
        let passive = ExchangeDeclareOptions {
            passive: true,
            ..ExchangeDeclareOptions::default()
        };
        for fit in [
            Fit::Exact,
            Fit::Adopted(QueueKind::Quorum),
            Fit::Adopted(QueueKind::Classic),
            Fit::Unfit,
        ] {
            let name = short_string(&marker_name(plan, bindings, fit))?;
            let found = self.admin_request(async |channel| {
                Ok(channel
                    .exchange_declare(name, ExchangeKind::Fanout, passive, FieldTable::default())
                    .await?)
            });
            match found.await {
                Ok(()) => return Ok(Some(fit)),
                Err(BrokerError::Refused {
                    kind: Refusal::NotFound,
                    ..
                }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// The markers on a broker must still be found after an upgrade, so this hash must never change.
fn marker_name(queue: &QueuePlan, bindings: &[BindingPlan], fit: Fit) -> String {
    let as_text = |table| serde_json::Value::from(Value::table_to_json(table)).to_string();
    let arguments = queue.arguments();
    let mut parts = vec![as_text(&arguments)];
    match fit {
        Fit::Exact => {}
        Fit::Adopted(kind) => parts.push(kind.to_string()),
        Fit::Unfit => parts.push("unfit".to_owned()),
    }
    for binding in bindings
        .iter()
        .filter(|binding| binding.queue == queue.name)
    {
        parts.extend([
            binding.exchange.clone(),
            binding.routing_key.clone(),
            as_text(&binding.arguments),
        ]);
    }
    let parts: Vec<_> = parts.iter().map(String::as_bytes).collect();
    format!("{}.ok-{}", queue.name, &fingerprint(&parts)[..HASH_DIGITS])
}
