//! Environment variables, from the process and from `.env`, and `${NAME}` in strings.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{Place, Problem};
use crate::model::text;

#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn file_beside(config: &Path) -> PathBuf {
        config.with_file_name(".env")
    }

    /// The process's variables over those of `dotenv`, which need not exist.
    pub fn load(dotenv: &Path) -> (Self, Vec<Problem>) {
        let place = |line: String| Place::Elsewhere(format!("{}{line}", dotenv.display()));
        let mut environment = Self::default();
        let problems = match std::fs::read(dotenv) {
            Ok(bytes) => match text::decode_file(&bytes) {
                Ok(source) => (environment.read_dotenv(&source).into_iter())
                    .map(|line| {
                        Problem::error(
                            place(format!(":{line}")),
                            "this line is not NAME=value, or its value has a $ that names no variable",
                        )
                        .hint("put a value that has spaces, quotes, $ or \\ in 'single quotes'")
                    })
                    .collect(),
                Err(why) => vec![Problem::error(place(String::new()), why)],
            },
            // `.env` is also a common name for a Python environment's folder.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Vec::new(),
            Err(error) => vec![Problem::error(place(String::new()), format!("cannot read it: {error}"))],
        };
        let of_process = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        environment.0.extend(of_process);
        (environment, problems)
    }

    /// Returns the numbers of the lines that do not parse. dotenvy's own errors quote values.
    fn read_dotenv(&mut self, source: &str) -> Vec<usize> {
        let source = text::with_line_feeds(source);
        let mut bad_lines = Vec::new();
        for entry in dotenvy::from_read_iter(source.as_bytes()) {
            match entry {
                Ok((name, value)) => drop(self.0.insert(name, value)),
                Err(error) => {
                    let quoted = match &error {
                        dotenvy::Error::LineParse(quoted, _) => {
                            quoted.lines().next().unwrap_or_default().trim()
                        }
                        _ => "",
                    };
                    let after = bad_lines.last().copied().unwrap_or(0);
                    let line = source
                        .lines()
                        .skip(after)
                        .position(|line| line.trim_end().ends_with(quoted));
                    bad_lines.push(after + line.unwrap_or(0) + 1);
                }
            }
        }
        let loses_text = |line: &str| {
            substituted_names(line)
                .any(|name| !self.0.contains_key(name) && std::env::var_os(name).is_none())
        };
        bad_lines.extend(
            source
                .lines()
                .zip(1..)
                .filter(|(line, _)| loses_text(line))
                .map(|(_, number)| number),
        );
        bad_lines.sort();
        bad_lines.dedup();
        bad_lines
    }

    pub(super) fn extend(&mut self, variables: BTreeMap<String, String>) {
        self.0.extend(variables);
    }

    pub(super) fn names_and_values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(name, value)| [&**name, value])
    }

    /// A variable that is set to something.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// Replaces `${NAME}` and `${NAME:-fallback}`; `$${` is a literal `${`. Fails with a message and a hint.
    pub(super) fn expand(&self, mut rest: &str) -> Result<String, (String, String)> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or((
                "has a `${` with no `}`".to_owned(),
                "write `$${` for a literal `${`".to_owned(),
            ))?;
            expanded.push_str(match inside.split_once(":-") {
                Some((_, fallback)) if fallback.contains("${") => {
                    return Err((
                        "has a variable inside a fallback".into(),
                        "a fallback is plain text".into(),
                    ));
                }
                Some((name, fallback)) => self.get(name).unwrap_or(fallback),
                None => self.0.get(inside).ok_or_else(|| {
                    let hint = format!(
                        "set it in the environment or in .env, or write ${{{inside}:-fallback}}"
                    );
                    (
                        format!("needs the variable {inside}, which is not set"),
                        hint,
                    )
                })?,
            });
            rest = after;
        }
        Ok(expanded + rest)
    }
}

/// The variables that dotenvy would put into a line's value. It turns an unset one into nothing,
/// which would silently change a password with a `$` in it.
fn substituted_names(line: &str) -> impl Iterator<Item = &str> {
    let value = line
        .split_once('=')
        .filter(|(name, _)| !name.contains('#'))
        .map_or("", |(_, value)| value.trim_start());
    let value = match value.chars().next() {
        Some('\'') => "",
        Some('"') => value.rsplit_once('"').map_or(value, |(quoted, _)| quoted),
        _ => value.split([' ', '\t']).next().unwrap_or_default(),
    };
    value
        .match_indices('$')
        .filter(|(at, _)| !value[..*at].ends_with('\\'))
        .filter_map(|(at, _)| match value[at + 1..].strip_prefix('{') {
            Some(braced) => braced.split('}').next(),
            None => value[at + 1..].split(|c: char| !c.is_alphanumeric()).next(),
        })
}

#[cfg(test)]
impl<const N: usize> From<[(&str, &str); N]> for Environment {
    fn from(variables: [(&str, &str); N]) -> Self {
        Self(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_with_fallbacks_and_escapes() {
        let environment = Environment::from([("A", "${B}"), ("EMPTY", "")]);
        assert_eq!(
            environment
                .expand("${A}/${B:-b}/${EMPTY:-e}/${EMPTY}/$${A}/$A")
                .unwrap(),
            "${B}/b/e//${A}/$A"
        );
        assert_eq!(
            environment.expand("${B}").unwrap_err().0,
            "needs the variable B, which is not set"
        );
    }

    #[test]
    fn a_dollar_that_would_vanish_from_dotenv_is_an_error() {
        let source = "A=pa$word\nB=\"pa$$\"\nC='pa$word'\nD=pa\\$word # $5\nE=${C}\n# F=$x";
        assert_eq!(Environment::default().read_dotenv(source), [1, 2]);
    }

    #[test]
    fn a_bad_dotenv_line_is_numbered_and_the_rest_is_read() {
        let mut environment = Environment::default();
        let bad = environment
            .read_dotenv("# note\r\nexport A=1\r\nB=two words\r\nC='x y'\r\nnonsense\r\n");
        assert_eq!(bad, [3, 5]);
        assert_eq!(
            (environment.get("A"), environment.get("C")),
            (Some("1"), Some("x y"))
        );
    }
}
