//! The fields with which a request chooses dead letters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Declares a struct that has the fields of a [`Selection`], followed by its own fields.
///
/// serde's `flatten` cannot do this job. It does not work with `deny_unknown_fields`, so a
/// misspelt filter would be ignored, and the request would choose every letter.
macro_rules! with_selection_fields {
    ($(#[$attribute:meta])* pub struct $name:ident { $($own_fields:tt)* }) => {
        $(#[$attribute])*
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// A failure group's id.
            pub group: Option<String>,
            /// Text to find in the id, reason, properties, headers or body, in any letter case.
            /// If no letter has the whole text, a list or a preview looks for each of its words.
            #[serde(alias = "q")]
            pub search: Option<String>,
            pub category: Option<String>,
            pub severity: Option<String>,
            pub task_type: Option<String>,
            pub partner: Option<String>,
            pub route: Option<String>,
            pub plugin: Option<String>,
            pub code: Option<String>,
            /// The earliest failure time: RFC 3339, a date, or how long ago, such as 2h.
            pub since: Option<String>,
            /// The latest failure time, in the same forms.
            pub until: Option<String>,
            $($own_fields)*
        }

        /// A query has its labels as parameters of their own.
        impl From<(&$name, std::collections::BTreeMap<String, String>)>
            for $crate::admin::types::Selection
        {
            fn from((fields, labels): (&$name, std::collections::BTreeMap<String, String>)) -> Self {
                Self {
                    labels,
                    group: fields.group.clone(),
                    search: fields.search.clone(),
                    category: fields.category.clone(),
                    severity: fields.severity.clone(),
                    task_type: fields.task_type.clone(),
                    partner: fields.partner.clone(),
                    route: fields.route.clone(),
                    plugin: fields.plugin.clone(),
                    code: fields.code.clone(),
                    since: fields.since.clone(),
                    until: fields.until.clone(),
                }
            }
        }
    };
}
pub(super) use with_selection_fields;

with_selection_fields! {
    /// Chooses the letters that satisfy every field that is given.
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
    pub struct Selection {
        /// The value of each of these labels of the queue.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub labels: BTreeMap<String, String>,
    }
}

impl Selection {
    /// Whether no field is given, so that every letter is chosen.
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}
