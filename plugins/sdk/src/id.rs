//! [`Id`], for the identifiers that some producers write as strings and others as numbers.

use std::{fmt, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::value::RawValue;

/// An identifier in a message, which the producer may have written as a string or as a number.
///
/// Use it as the type of a field in the message's body. It accepts a JSON string that is not empty,
/// or a number with any number of digits. Either way, it dereferences to a `str`. It serialises
/// exactly as it arrived, so a number stays a number.
#[derive(Clone, Debug)]
pub struct Id {
    text: String,
    /// The JSON that the id was read from.
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let text = match json.get().as_bytes().first() {
            Some(b'-' | b'0'..=b'9') => json.get().to_owned(),
            // A value that is not a string gives empty text, which is refused below.
            _ => serde_json::from_str(json.get()).unwrap_or_default(),
        };
        if text.is_empty() {
            Err(Error::custom("it is empty, or is not text or a number"))
        } else {
            Ok(Self { text, json })
        }
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl Deref for Id {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_keeps_every_digit_and_its_type() {
        for (json, text) in [
            (
                "123456789012345678901234567890",
                "123456789012345678901234567890",
            ),
            (r#""\u0041""#, "A"),
        ] {
            let id: Id = serde_json::from_str(json).unwrap();
            assert_eq!(&*id, text);
            assert_eq!(serde_json::to_string(&id).unwrap(), json);
        }
        for json in ["\"\"", "null", "{}", "true"] {
            assert!(serde_json::from_str::<Id>(json).is_err(), "{json}");
        }
    }
}
