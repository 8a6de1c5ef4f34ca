//! The route that counts the letters which an action would touch.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::Uri};

use super::{
    ApiResult,
    extract::{PathQueue, query_with_labels},
    types::{Caller, PreviewQuery, PreviewReply, Selection},
};
use crate::host::Host;

/// Counts the letters that match now, and changes nothing. An action that is given the reply's
/// `preview` with the same filter touches exactly those letters, or is refused.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/preview",
    params(("queue" = String, Path), PreviewQuery),
    responses((status = OK, body = PreviewReply))
)]
pub async fn preview(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<PreviewReply> {
    let (query, labels): (PreviewQuery, _) = query_with_labels(&uri, |_| false)?;
    let selection = Selection::from((&query, labels));
    let filter = selection.to_shown_filter(&host, &queue, &caller).await?;
    let (count, preview) = host.dlq.preview(&queue, &filter).await?;
    Ok(Json(PreviewReply {
        count,
        description: selection.describe(&host, &filter).await,
        preview: preview.to_string(),
    }))
}
