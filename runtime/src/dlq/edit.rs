//! A letter with another body.

use bytes::Bytes;

use super::DlqError;
use crate::{
    config::{Config, Queue},
    engine::route::{Routing, route},
    model::{Message, View, body, headers},
};

/// A route must take the message. With a `partner`, it must still be that one's.
pub fn edited(
    config: &Config,
    queue: &Queue,
    mut copy: Message,
    body: Bytes,
    partner: Option<&str>,
) -> Result<Message, DlqError> {
    body::replace(&mut copy, body);
    // These were read from the old body, and would outlive it if the new one has none.
    if copy.headers.contains_key(headers::TASK_ID) {
        let selected = [Some(&queue.task_type_from), queue.partner_from.as_ref()];
        for name in [headers::TASK_TYPE, headers::PARTNER] {
            if !selected.contains(&Some(&crate::model::Selector::Header(name.to_owned()))) {
                copy.headers.remove(name);
            }
        }
    }
    let decoded = body::decode(&copy, config.limits.decompressed_body);
    let view = View::new(&copy, &decoded, config.limits.json_depth);
    let identity = queue.identify(&view);
    match (partner, route(config, queue, &view, &identity)) {
        (Some(partner), _) if identity.partner.as_deref() != Some(partner) => {
            Err(DlqError::NotOwn(partner.to_owned()))
        }
        (_, Routing::Refuse(failure)) if queue.consume => Err(DlqError::BadEdit(failure.reason)),
        _ => Ok(copy),
    }
}
