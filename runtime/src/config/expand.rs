//! Replaces `${NAME}` and `${file:PATH}` in the configuration's strings.

use super::reader::Reader;

/// The reason that a string could not be expanded.
#[derive(Debug)]
pub(super) struct ExpandError {
    /// The message, which follows the name of the key.
    pub complaint: String,
    pub hint: String,
}

impl ExpandError {
    fn new(complaint: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            complaint: complaint.into(),
            hint: hint.into(),
        }
    }
}

/// Replaces each reference in `text`. `$${` gives a literal `${`.
pub(super) fn expand(reader: &Reader, text: &str) -> Result<String, ExpandError> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            let hint = "write `$${` for a literal `${`";
            return Err(ExpandError::new("has a `${` with no `}`", hint));
        };
        expanded.push_str(&resolve(reader, reference)?);
        rest = after;
    }
    Ok(expanded + rest)
}

/// Writes `text` so that the configuration reads it as it is, and finds no reference in it.
pub fn escape_references(text: &str) -> String {
    text.replace("${", "$${")
}

/// Returns whether `text` has `${NAME}` or `${file:PATH}` in it.
pub(super) fn has_reference(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}

/// Returns the value of `NAME` or `file:PATH`. Either can end in `:-fallback`.
fn resolve(reader: &Reader, reference: &str) -> Result<String, ExpandError> {
    let (name, fallback) = match reference.split_once(":-") {
        Some((name, fallback)) => (name, Some(fallback)),
        None => (reference, None),
    };
    if fallback.is_some_and(|fallback| fallback.contains("${")) {
        let hint = "a fallback is plain text";
        return Err(ExpandError::new("has a variable inside a fallback", hint));
    }
    if let Some(path) = name.strip_prefix("file:") {
        return resolve_file(reader, path.trim(), fallback);
    }
    match (reader.variable(name), fallback) {
        (None | Some(""), Some(fallback)) => Ok(fallback.to_owned()),
        (Some(value), _) => Ok(value.to_owned()),
        (None, None) => Err(ExpandError::new(
            format!("needs the variable {name}, which is not set"),
            format!("set it in the environment or in .env, or write ${{{name}:-fallback}}"),
        )),
    }
}

fn resolve_file(
    reader: &Reader,
    path: &str,
    fallback: Option<&str>,
) -> Result<String, ExpandError> {
    if path.contains("${") {
        let hint = "the path in ${file:PATH} is plain text";
        return Err(ExpandError::new(
            "has a variable inside a file's path",
            hint,
        ));
    }
    let path = reader.folder.join(path);
    let unusable = |cause: &str, hint: &str| {
        ExpandError::new(format!("needs the file {}: {cause}", path.display()), hint)
    };
    let contents = match reader.read_file(&path) {
        Ok(contents) => contents,
        // A fallback stands for a missing file. It must not hide one that cannot be read.
        Err(_) if fallback.is_some() && path.try_exists().is_ok_and(|exists| !exists) => {
            String::new()
        }
        Err(cause) => {
            return Err(unusable(
                &cause,
                "a relative path starts from this file's folder",
            ));
        }
    };
    // Editors, `echo` and pasting leave white space at the end, which is no part of the secret.
    match (contents.trim_end(), fallback) {
        ("", Some(fallback)) => Ok(fallback.to_owned()),
        // A file is empty for a moment while it is being rewritten.
        ("", None) => Err(unusable(
            "it is empty",
            "write ${file:PATH:-} if it may be empty",
        )),
        (value, _) => Ok(value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Environment;

    #[test]
    fn variables_expand_once_with_fallbacks_and_escapes() {
        let environment = Environment::from([("A", "${B}"), ("EMPTY", "")]);
        let reader = Reader::new(&environment, "/".into());
        let expanded = expand(
            &reader,
            "${A}/${B:-b}/${EMPTY:-e}/${EMPTY}/$${A}/$A/${file:-f}",
        );
        assert_eq!(expanded.unwrap(), "${B}/b/e//${A}/$A/f");
        assert_eq!(
            expand(&reader, "${B}").unwrap_err().complaint,
            "needs the variable B, which is not set"
        );
    }

    #[test]
    fn a_file_gives_its_text_without_trailing_white_space_or_says_why_not() {
        let folder = tempfile::tempdir().unwrap();
        for (name, contents) in [
            ("unix", &b"a ${b} \n\n"[..]),
            ("windows", b"\xef\xbb\xbfa\r\nb\r\n"),
            ("empty", b"\n"),
            ("binary", b"\xff\xff"),
            ("huge", &vec![b'a'; 5 << 20]),
        ] {
            std::fs::write(folder.path().join(name), contents).unwrap();
        }
        let environment = Environment::default();
        let reader = Reader::new(&environment, folder.path().into());

        let expanded = expand(
            &reader,
            "${file:unix}|${file:windows}|${file:no:-x}|${file:empty:-}",
        );
        assert_eq!(expanded.unwrap(), "a ${b}|a\r\nb|x|");
        for (text, complaint) in [
            ("${file:no}", "No such file"),
            ("${file:empty}", "it is empty"),
            ("${file:binary:-x}", "not valid UTF-8"),
            ("${file:huge}", "it is over 4 MiB"),
            ("${file:.}", "not a plain file"),
            ("${file:${DIR}/a}", "a variable inside a file's path"),
        ] {
            let error = expand(&reader, text).unwrap_err();
            assert!(error.complaint.contains(complaint), "{error:?}");
        }
    }
}
