//! A message together with its decoded body, from which selectors read values.

use bytes::Bytes;

use super::{
    Message, Selector,
    body::BodyError,
    json::{self, Json},
};

/// A message, its decoded body, and that body as JSON.
pub struct View<'a> {
    pub message: &'a Message,
    /// The decoded body. If this is an error, no plugin may be given the message.
    pub body: Result<&'a Bytes, BodyError>,
    /// The body as JSON. An error here alone does not stop routing by headers or properties.
    pub json: Result<Json<'a>, BodyError>,
}

impl<'a> View<'a> {
    /// Takes the result of [`super::body::decode`]. JSON that is nested deeper than `max_depth`
    /// makes the whole body an error.
    pub fn new(
        message: &'a Message,
        decoded: &'a Result<Bytes, BodyError>,
        max_depth: usize,
    ) -> Self {
        let mut body = decoded.as_ref().map_err(Clone::clone);
        let mut json = body.clone().and_then(|body| json::parse(body));
        if let Ok(parsed) = &json
            && json::is_deeper_than(parsed, max_depth)
        {
            body = Err(BodyError::TooDeep(max_depth));
            json = Err(BodyError::TooDeep(max_depth));
        }
        Self {
            message,
            body,
            json,
        }
    }

    /// Returns the selected value as text. An empty value counts as absent.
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
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::fuzz::{damaged, seeded};

    fn select(body: &str, selector: &str) -> Option<String> {
        let mut message = Message {
            routing_key: "task.log".into(),
            ..Message::default()
        };
        message.set_header("n", 7);
        message.properties.kind = Some("Order".into());
        let decoded = Ok(Bytes::from(body.to_owned()));
        View::new(&message, &decoded, 128).select(&selector.parse().unwrap())
    }

    #[test]
    fn selectors_find_values_in_body_headers_and_properties() {
        let body = r#" {
            "a": 1,
            "t\u0079pe": "A\n",
            "a/b": {"~": [true, 123456789012345678901234567890.10]},
            "a": 2,
            "z": null
        } "#;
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
    fn the_last_of_a_repeated_key_is_found_however_many_members_there_are() {
        for count in [0, 62, 63, 64, 500] {
            let others: String = (0..count).map(|n| format!(r#""k{n}": {n}, "#)).collect();
            let body = format!(r#"{{"a": 1, {others} "a": 2}}"#);
            assert_eq!(select(&body, "/a").as_deref(), Some("2"), "{count}");
            assert_eq!(select(&format!("{body} x"), "/a"), None, "{count}");
        }
    }

    #[test]
    fn headers_are_selected_from_a_body_that_is_not_json() {
        assert_eq!(select("{\"type\": \"A\"", "/type"), None);
        assert_eq!(select("{\"type\": \"A\"", "header:n").as_deref(), Some("7"));
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit_and_brackets_in_strings_do_not_count() {
        let error_at_depth = |depth| {
            let decoded = Ok(Bytes::from(format!(
                "{}\"[[\\\"[[\"{}",
                "[".repeat(depth),
                "]".repeat(depth)
            )));
            View::new(&Message::default(), &decoded, 128).body.err()
        };
        assert_eq!(error_at_depth(128), None);
        assert_eq!(error_at_depth(129), Some(BodyError::TooDeep(128)));
        assert_eq!(error_at_depth(1_000_000), Some(BodyError::TooDeep(128)));
    }

    #[test]
    fn an_index_has_no_sign_and_no_leading_zero() {
        assert_eq!(
            ["/0", "/00", "/+0"].map(|pointer| select("[7]", pointer)),
            [Some("7".to_owned()), None, None]
        );
    }

    /// Generates short keys from the characters that JSON or a JSON pointer treats specially.
    const KEY_PATTERN: &str = r#"[a01~/"\\ż]{0,2}"#;

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            r#"[\[{"\\a]{0,4}"#.prop_map(Value::from)
        ];
        leaf.prop_recursive(5, 40, 4, |inner| {
            let object = prop::collection::btree_map(KEY_PATTERN, inner.clone(), 0..4)
                .prop_map(Value::from_iter);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                object
            ]
        })
    }

    fn depth(json: &Value) -> usize {
        match json {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    fn pointer_to(steps: &[String]) -> String {
        steps
            .iter()
            .map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1")))
            .collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn pointers_and_depth_agree_with_serde_json(
            json in any_json(),
            steps in prop::collection::vec(KEY_PATTERN, 1..3),
            limit in 1..5_usize,
        ) {
            let pointer = pointer_to(&steps);
            let expected = json
                .pointer(&pointer)
                .filter(|found| !found.is_null() && *found != "")
                .map(crate::model::text::of_json);
            let body = json.to_string();
            prop_assert_eq!(select(&body, &pointer), expected);
            prop_assert_eq!(pointer.parse::<Selector>().unwrap().to_string(), pointer);

            let parsed = super::json::parse(body.as_bytes()).unwrap();
            prop_assert_eq!(super::json::is_deeper_than(&parsed, limit), depth(&json) > limit);
        }

        #[test]
        fn a_damaged_body_gives_a_value_only_if_it_is_json(
            body in damaged(br#"{"a": [{"b\u0041": "x\"y"}, 1e3], "": {"c": null}}"#.to_vec()),
            selector in prop_oneof![
                Just("/a/0/bA".to_owned()),
                "(/|header:|property:)?[a-c0/~:ż]{0,6}"
            ],
        ) {
            let message = Message::default();
            let decoded = Ok(Bytes::from(body.clone()));
            let found = selector
                .parse()
                .ok()
                .and_then(|selector| View::new(&message, &decoded, 3).select(&selector));
            let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok();
            prop_assert!(found.is_none() || is_json);
        }
    }
}
