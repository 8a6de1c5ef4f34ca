//! A message with its body decoded, ready for selectors.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::{Message, Selector, body::BodyError, json};

pub struct View<'a> {
    pub message: &'a Message,
    /// The error is what keeps the message from any plugin.
    pub body: Result<&'a Bytes, BodyError>,
    pub json: Result<&'a RawValue, BodyError>,
}

impl<'a> View<'a> {
    pub fn new(message: &'a Message, decoded: &'a Result<Bytes, BodyError>, max_depth: usize) -> Self {
        let mut body = decoded.as_ref().map_err(Clone::clone);
        let mut json = body.clone().and_then(|body| json::parse(body));
        if json.as_ref().is_ok_and(|json| json::is_deeper_than(json, max_depth)) {
            body = Err(BodyError::TooDeep(max_depth));
            json = Err(BodyError::TooDeep(max_depth));
        }
        Self { message, body, json }
    }

    /// The selected value as text. An empty one counts as absent.
    pub fn select(&self, selector: &Selector) -> Option<String> {
        let text = match selector {
            Selector::Pointer(path) => json::text_at(self.json.as_ref().ok()?, path),
            Selector::Header(name) => self.message.header_text(name),
            Selector::Property(name) => self.message.property(name),
        };
        text.filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(body: &str, selector: &str) -> Option<String> {
        let mut message = Message { routing_key: "task.log".into(), ..Message::default() };
        message.set_header("n", 7);
        message.properties.kind = Some("Order".into());
        let decoded = Ok(Bytes::from(body.to_owned()));
        View::new(&message, &decoded, 128).select(&selector.parse().unwrap())
    }

    #[test]
    fn selectors_find_values_in_body_headers_and_properties() {
        let body = r#" {"a": 1, "t\u0079pe": "A\n", "a/b": {"~": [true, 123456789012345678901234567890.10]}, "a": 2, "z": null} "#;
        for (selector, expected) in [
            ("/type", Some("A\n")),
            ("/a", Some("2")),
            ("/a~1b/~0/0", Some("true")),
            ("/a~1b/~0/1", Some("123456789012345678901234567890.10")),
            ("/a~1b/~0/2", None),
            ("/type/0", None),
            ("/z", None),
            ("header:n", Some("7")),
            ("property:type", Some("Order")),
            ("routing-key", Some("task.log")),
        ] {
            assert_eq!(select(body, selector).as_deref(), expected, "{selector}");
        }
    }

    #[test]
    fn headers_are_selected_from_a_body_that_is_not_json() {
        assert_eq!(select("{\"type\": \"A\"", "/type"), None);
        assert_eq!(select("{\"type\": \"A\"", "header:n").as_deref(), Some("7"));
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit_and_brackets_in_strings_do_not_count() {
        let refusal = |depth| {
            let decoded = Ok(Bytes::from(format!("{}\"[[\\\"[[\"{}", "[".repeat(depth), "]".repeat(depth))));
            View::new(&Message::default(), &decoded, 128).body.err()
        };
        assert_eq!(refusal(128), None);
        assert_eq!(refusal(129), Some(BodyError::TooDeep(128)));
        assert_eq!(refusal(1_000_000), Some(BodyError::TooDeep(128)));
    }
}
