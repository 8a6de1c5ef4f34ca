//! Gives the retried copy of a dead letter another body.

use bytes::Bytes;

use super::DlqError;
use crate::{
    config::{Config, Queue},
    engine::route::{Routing, route},
    model::{Message, Selector, View, body, headers},
};

/// Returns `copy` with `new_body`. It fails if the worker would refuse the result at once, or if
/// `partner` is given and the result no longer belongs to that partner.
pub fn replace_body(
    config: &Config,
    queue: &Queue,
    mut copy: Message,
    new_body: Bytes,
    partner: Option<&str>,
) -> Result<Message, DlqError> {
    body::replace(&mut copy, new_body);
    remove_derived_headers(queue, &mut copy);
    // The new body may have another due time.
    copy.headers.remove(headers::HURRIED);
    let decoded = body::decode(&copy, config.limits.decompressed_body);
    let view = View::new(&copy, &decoded, config.limits.json_depth);
    let identity = queue.identify(&view);
    match (partner, route(config, queue, &view, &identity)) {
        (Some(partner), _) if identity.partner.as_deref() != Some(partner) => {
            Err(DlqError::WrongPartner(partner.to_owned()))
        }
        (_, Routing::Refuse(failure)) if queue.consume => Err(DlqError::BadEdit(failure.reason)),
        _ => Ok(copy),
    }
}

/// Removes the task type and the partner that the host read from the old body. Those headers would
/// otherwise still apply if the new body names neither. A header stays if the queue is configured
/// to read it.
fn remove_derived_headers(queue: &Queue, copy: &mut Message) {
    if !copy.headers.contains_key(headers::TASK_ID) {
        return;
    }
    for name in [headers::TASK_TYPE, headers::PARTNER] {
        let header = Selector::Header(name.to_owned());
        let is_read =
            queue.task_type_from == header || queue.partner_from.as_ref() == Some(&header);
        if !is_read {
            copy.headers.remove(name);
        }
    }
}
