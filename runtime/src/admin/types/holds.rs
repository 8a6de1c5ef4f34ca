//! The requests and replies for pauses and open breakers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::engine::LaneLoad;

/// Why a queue's messages are being held.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Holds)]
pub struct HoldsReply {
    pub pauses: Vec<HoldReply>,
    /// The breakers that are open on any replica.
    pub breakers: Vec<HoldReply>,
    /// What each lane has in flight on this replica now.
    pub loads: Vec<LaneLoad>,
}

/// A pause, or an open breaker.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Hold)]
pub struct HoldReply {
    /// Null in a pause of every route.
    pub route: Option<String>,
    pub partner: Option<String>,
    pub since: String,
    pub reason: String,
    /// Who made the pause.
    pub by: Option<String>,
    /// How many tasks it holds. It is null if the queue keeps no history.
    #[serde(default)]
    pub held: Option<u64>,
}

/// What to pause or resume. With neither a route nor a partner, it is the whole queue.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Target)]
pub struct PauseRequest {
    pub route: Option<String>,
    pub partner: Option<String>,
    /// The reason for a pause. The partner sees it.
    pub reason: Option<String>,
}

/// The result of pausing, of resuming, or of releasing a key.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Changed)]
pub struct ChangedReply {
    pub success: bool,
    pub message: String,
    /// After a resume, this says whether another pause or an open breaker holds some of the tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_held: Option<bool>,
}
