//! How a request chooses dead letters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ApiError, auth::Caller};
use crate::{
    config::Queue,
    model::{now_ms, text},
    storage::store::Filter,
};

/// A struct with the fields that choose letters, and then its own. serde's `flatten` would let a misspelt filter pass.
macro_rules! choosing {
    ($(#[$attribute:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$attribute])*
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// A failure group's id.
            group: Option<String>,
            /// Text to find in the id, reason, properties, headers or body, in any letter case.
            #[serde(alias = "q")]
            search: Option<String>,
            category: Option<String>,
            severity: Option<String>,
            task_type: Option<String>,
            partner: Option<String>,
            route: Option<String>,
            plugin: Option<String>,
            code: Option<String>,
            /// A failure time: RFC 3339, a date, or how long ago, such as 2h.
            since: Option<String>,
            until: Option<String>,
            $($own)*
        }

        impl $name {
            pub fn filter(&self, queue: &$crate::config::Queue, caller: &$crate::admin::auth::Caller) -> Result<$crate::storage::store::Filter, $crate::admin::ApiError> {
                let chosen = $crate::storage::store::Filter {
                    group: self.group.clone(),
                    text: self.search.clone(),
                    category: self.category.clone(),
                    severity: self.severity.clone(),
                    task_type: self.task_type.clone(),
                    partner: self.partner.clone(),
                    route: self.route.clone(),
                    plugin: self.plugin.clone(),
                    code: self.code.clone(),
                    ..Default::default()
                };
                $crate::admin::selection::scoped(chosen, [&self.since, &self.until], queue, caller)
            }
        }
    };
}
pub(super) use choosing;

choosing! {
    /// Letters that satisfy all that is given.
    #[derive(Default, Deserialize, Serialize, ToSchema)]
    pub struct Selection {}
}

impl Selection {
    pub fn in_words(&self) -> String {
        let given = serde_json::json!(self);
        let given = given
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some(format!("{name} {}", value.as_str()?)));
        let words = given.collect::<Vec<_>>().join(", ");
        if words.is_empty() {
            "every letter".to_owned()
        } else {
            text::shorten(&words, 500)
        }
    }
}

pub(super) fn scoped(
    chosen: Filter,
    times: [&Option<String>; 2],
    queue: &Queue,
    caller: &Caller,
) -> Result<Filter, ApiError> {
    let [since, until] = times.map(|given| {
        given
            .as_ref()
            .map(|given| text::parse_time(given, now_ms()))
            .transpose()
            .map_err(ApiError::invalid)
    });
    Ok(Filter {
        queue: queue.name.clone(),
        partner: caller.scope(chosen.partner.clone())?,
        since: since?,
        until: until?,
        ..chosen
    })
}
