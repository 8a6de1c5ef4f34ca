//! The health report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{alerts::level::Status, rabbitmq::drift::Drift};

/// The state of a host.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Health)]
pub struct HealthReply {
    pub timestamp: String,
    /// The worst status of any component.
    pub overall: Status,
    pub components: Components,
}

/// The state of each of a host's components.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Components {
    // Each field must be a `Component`, or flatten one, so that `by_name` finds it.
    pub dlq: DlqHealth,
    pub broker: BrokerHealth,
    pub plugins: Component,
    pub store: Component,
    pub archive: Component,
    pub mail: Component,
    /// The host's own background services.
    // This host always sends the field. A host of version 0.1.0 does not.
    #[serde(default)]
    #[schema(value_type = Component, required = false)]
    pub services: Option<Component>,
    /// Open breakers, stalled queues and pauses.
    #[serde(default)]
    #[schema(value_type = Component, required = false)]
    pub flow: Option<Component>,
    /// The delivery of alerts to `alerts.channels`. This is absent if none is configured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Component, required = false)]
    pub channels: Option<Component>,
    /// The Kafka sources and the schedules. This is absent if none is configured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Component, required = false)]
    pub sources: Option<Component>,
    /// The API's own certificate. This is absent without `admin.tls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Component, required = false)]
    pub certificate: Option<Component>,
    /// The components that only a newer host has.
    #[serde(flatten, skip_serializing)]
    #[schema(ignore)]
    pub unknown: BTreeMap<String, Component>,
}

impl Components {
    /// The status and message of each component, by the component's name in the JSON.
    ///
    /// The overall status, the metrics and `wharfage health` all use this. It reads the serialized
    /// fields, so that there is no second list of the components to keep up to date.
    pub fn by_name(&self) -> BTreeMap<String, Component> {
        let mut components = self.unknown.clone();
        if let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(self) {
            for (name, field) in fields {
                if let Ok(component) = serde_json::from_value(field) {
                    components.insert(name, component);
                }
            }
        }
        components
    }
}

/// A component's status, and the reason for it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Component {
    pub status: Status,
    pub message: String,
    /// What the trouble means for messages. This and the next two are null in a healthy component.
    #[serde(default)]
    pub impact: Option<String>,
    /// What to do about it.
    #[serde(default)]
    pub advice: Option<String>,
    /// When this replica first saw it.
    #[serde(default)]
    pub since: Option<String>,
}

/// What a kind of trouble means for messages, and what to do about it.
#[derive(Clone, Copy)]
pub struct Trouble {
    pub impact: &'static str,
    pub advice: &'static str,
}

impl Component {
    pub fn healthy(message: impl Into<String>) -> Self {
        Self {
            status: Status::Healthy,
            message: message.into(),
            impact: None,
            advice: None,
            since: None,
        }
    }

    pub fn troubled(status: Status, message: impl Into<String>, trouble: Trouble) -> Self {
        Self {
            status,
            impact: Some(trouble.impact.to_owned()),
            advice: Some(trouble.advice.to_owned()),
            ..Self::healthy(message)
        }
    }

    pub fn degraded(message: impl Into<String>, trouble: Trouble) -> Self {
        Self::troubled(Status::Degraded, message, trouble)
    }
}

impl HealthReply {
    /// Returns the number of a work queue's dead letters, if the broker has told it.
    pub fn letters_of(&self, work_queue: &str) -> Option<u32> {
        let mut queues = self.components.dlq.queues.iter();
        queues
            .find(|queue| queue.work_queue == work_queue)?
            .message_count
    }
}

/// The state of the worst dead-letter queue, followed by a list of them all.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct DlqHealth {
    #[serde(flatten)]
    pub worst: Option<QueueHealth>,
    pub queues: Vec<QueueHealth>,
}

/// The state of one dead-letter queue.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueHealth {
    #[serde(flatten)]
    pub component: Component,
    /// Null if the broker does not answer.
    pub message_count: Option<u32>,
    /// The number of letters at which the queue is degraded.
    pub threshold: u32,
    /// The number of letters at which the queue is unhealthy.
    pub critical: u32,
    pub consumer_enabled: bool,
    /// The configured retention, or null for forever. The broker's `drift` says if a different
    /// retention is in effect.
    #[schema(value_type = Option<f64>)]
    pub retention_days: Option<serde_json::Number>,
    pub queue_name: String,
    pub work_queue: String,
}

/// The state of the broker.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct BrokerHealth {
    #[serde(flatten)]
    pub component: Component,
    /// Whether the broker is blocking publishers.
    pub blocked: bool,
    /// How the broker's queues differ from the configuration.
    pub drift: Vec<Drift>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The components as a host of version 0.1.0 sends them.
    fn released_components() -> Value {
        let healthy = json!({"status": "healthy", "message": "fine"});
        json!({
            "dlq": {
                "status": "unhealthy",
                "message": "90 dead letters",
                "messageCount": 90,
                "threshold": 10,
                "critical": 50,
                "consumerEnabled": false,
                "retentionDays": 7,
                "queueName": "q.dlq",
                "workQueue": "q",
                "queues": [],
            },
            "broker": {"status": "healthy", "message": "fine", "blocked": false, "drift": []},
            "plugins": healthy,
            "store": healthy,
            "archive": healthy,
            "mail": healthy,
        })
    }

    #[test]
    fn an_older_host_has_only_the_components_that_it_sends() {
        let components: Components = serde_json::from_value(released_components()).unwrap();

        let by_name = components.by_name();

        assert_eq!(
            by_name.keys().collect::<Vec<_>>(),
            ["archive", "broker", "dlq", "mail", "plugins", "store"]
        );
        assert_eq!(by_name["dlq"].status, Status::Unhealthy);
    }

    #[test]
    fn the_components_of_a_newer_host_are_kept() {
        let mut json = released_components();
        json["services"] = json!({"status": "healthy", "message": "running"});
        json["future"] = json!({"status": "degraded", "message": "slow", "lag": 3});
        let components: Components = serde_json::from_value(json).unwrap();

        let by_name = components.by_name();

        assert_eq!(by_name["services"].message, "running");
        assert_eq!(by_name["future"].status, Status::Degraded);
    }
}
