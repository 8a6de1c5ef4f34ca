//! The body of every error.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request failed.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ApiError)]
pub struct ErrorReply {
    // The defaults let the command line show a gateway's error, which may have only a message.
    /// Always false.
    #[serde(default)]
    #[schema(required = true)]
    pub success: bool,
    /// A stable name for the kind of error.
    #[serde(default)]
    #[schema(required = true)]
    pub code: String,
    pub message: String,
}
