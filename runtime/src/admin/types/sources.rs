//! The replies about sources and schedules, and about publishing.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sources::kafka::PartitionLag;

/// Everything that puts messages in the queues by itself.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Sources)]
pub struct SourcesReply {
    pub sources: Vec<SourceReply>,
    pub schedules: Vec<ScheduleReply>,
}

/// A Kafka or Event Hubs source.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Source)]
pub struct SourceReply {
    pub name: String,
    pub kind: String,
    pub topics: Vec<String>,
    pub group: String,
    pub queue: String,
    /// How many records all replicas together have left to copy, or null if that is not known.
    pub lag: Option<u64>,
    /// Empty if the lag is not known.
    pub partitions: Vec<PartitionLag>,
    /// How many of the partitions this replica copies.
    pub assigned_here: usize,
    /// Empty if the source is healthy.
    pub problems: Vec<String>,
}

/// A message that is published at set times.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Schedule)]
pub struct ScheduleReply {
    pub name: String,
    pub cron: String,
    pub time_zone: String,
    pub queue: String,
    /// The next time to be published. It is in the past while the schedule is overdue.
    pub next_at: Option<String>,
    /// Empty if the schedule is healthy.
    pub problems: Vec<String>,
}

/// The broker has confirmed a message.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Published)]
pub struct PublishReply {
    pub success: bool,
    pub queue: String,
    pub message_id: String,
}
