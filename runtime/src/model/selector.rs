//! Selectors, with which the configuration names a value in a message.

use std::{fmt, str::FromStr};

use super::PROPERTY_NAMES;

/// The location of a value in a message: in the body, in a header or in a property.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// A JSON pointer into the body, such as `/order/id`, split into its unescaped steps.
    Pointer(Vec<String>),
    /// A header's name, written as `header:NAME`.
    Header(String),
    /// One of [`PROPERTY_NAMES`], written as `property:NAME`.
    Property(&'static str),
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(pointer) = text.strip_prefix('/') {
            let steps = pointer
                .split('/')
                .map(|step| step.replace("~1", "/").replace("~0", "~"));
            return Ok(Self::Pointer(steps.collect()));
        }
        match text.split_once(':') {
            Some(("header", name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            Some(("property", name)) => {
                let known = PROPERTY_NAMES
                    .into_iter()
                    .find(|known| *known == name.replace('_', "-"));
                known
                    .map(Self::Property)
                    .ok_or_else(|| format!("the properties are {}", PROPERTY_NAMES.join(", ")))
            }
            None if text == "routing-key" => Ok(Self::Property("routing-key")),
            _ => Err(format!(
                "a selector is a JSON pointer such as \"/{text}\", \"header:NAME\", \
                 \"property:NAME\" or \"routing-key\""
            )),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointer(steps) => {
                for step in steps {
                    write!(f, "/{}", step.replace('~', "~0").replace('/', "~1"))?;
                }
                Ok(())
            }
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Property("routing-key") => f.write_str("routing-key"),
            Self::Property(name) => write!(f, "property:{name}"),
        }
    }
}
