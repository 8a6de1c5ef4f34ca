//! The fields with which a request chooses dead letters.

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

        impl From<&$name> for $crate::admin::types::Selection {
            fn from(fields: &$name) -> Self {
                Self {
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
    #[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
    pub struct Selection {}
}

impl Selection {
    /// Whether no field is given, so that every letter is chosen.
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}
