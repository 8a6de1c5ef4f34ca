//! The environment variables that a configuration sees, and the expansion of `${NAME}` in strings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{Problem, dotenv};

/// Environment variables, by their names.
#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

/// The reason that a string could not be expanded.
#[derive(Debug)]
pub(super) struct ExpandError {
    /// The message, which follows the name of the key.
    pub complaint: String,
    pub hint: String,
}

impl Environment {
    /// Returns the path of the `.env` that belongs to a configuration file.
    pub fn file_beside(config: &Path) -> PathBuf {
        config.with_file_name(".env")
    }

    /// Reads `dotenv_file`, which need not exist. The process's variables override the file's.
    pub fn load(dotenv_file: &Path) -> (Self, Vec<Problem>) {
        let (mut variables, problems) = dotenv::load(dotenv_file);
        for (name, value) in std::env::vars_os() {
            if let Ok(name) = name.into_string()
                && let Ok(value) = value.into_string()
            {
                variables.insert(name, value);
            }
        }
        (Self(variables), problems)
    }

    pub(super) fn extend(&mut self, variables: BTreeMap<String, String>) {
        self.0.extend(variables);
    }

    pub(super) fn names_and_values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(name, value)| [&**name, value])
    }

    /// Returns a variable's value, unless the variable is unset or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?;
        (!value.is_empty()).then_some(value.as_str())
    }

    /// Replaces each `${NAME}` and `${NAME:-fallback}` in `text`. `$${` gives a literal `${`.
    pub(super) fn expand(&self, text: &str) -> Result<String, ExpandError> {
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
                return Err(ExpandError {
                    complaint: "has a `${` with no `}`".to_owned(),
                    hint: "write `$${` for a literal `${`".to_owned(),
                });
            };
            expanded.push_str(self.resolve(reference)?);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// Returns the value of `NAME` or `NAME:-fallback`.
    fn resolve<'a>(&'a self, reference: &'a str) -> Result<&'a str, ExpandError> {
        if let Some((name, fallback)) = reference.split_once(":-") {
            if fallback.contains("${") {
                return Err(ExpandError {
                    complaint: "has a variable inside a fallback".to_owned(),
                    hint: "a fallback is plain text".to_owned(),
                });
            }
            return Ok(self.get(name).unwrap_or(fallback));
        }
        match self.0.get(reference) {
            Some(value) => Ok(value.as_str()),
            None => Err(ExpandError {
                complaint: format!("needs the variable {reference}, which is not set"),
                hint: format!(
                    "set it in the environment or in .env, or write ${{{reference}:-fallback}}"
                ),
            }),
        }
    }
}

#[cfg(test)]
impl<const N: usize> From<[(&str, &str); N]> for Environment {
    fn from(variables: [(&str, &str); N]) -> Self {
        let owned = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self(BTreeMap::from(owned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_with_fallbacks_and_escapes() {
        let environment = Environment::from([("A", "${B}"), ("EMPTY", "")]);
        let expanded = environment.expand("${A}/${B:-b}/${EMPTY:-e}/${EMPTY}/$${A}/$A");
        assert_eq!(expanded.unwrap(), "${B}/b/e//${A}/$A");
        assert_eq!(
            environment.expand("${B}").unwrap_err().complaint,
            "needs the variable B, which is not set"
        );
    }
}
