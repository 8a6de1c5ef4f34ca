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
#[schema(as = Changed)]
pub struct ChangedReply {
    pub success: bool,
    pub message: String,
}
