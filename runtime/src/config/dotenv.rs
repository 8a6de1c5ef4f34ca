//! Reads a `.env` file with dotenvy, and reports its mistakes by line number.
//!
//! dotenvy's own errors are never shown, because they quote values.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    path::Path,
};

use super::{Problem, Span};
use crate::model::text;

type Variables = BTreeMap<String, String>;

/// Returns the variables of `file`, and its problems. The file need not exist.
pub(super) fn load(file: &Path) -> (Variables, Vec<Problem>) {
    let source = match read_source(file) {
        Ok(source) => source,
        Err(why) => {
            let span = Span::Elsewhere(file.display().to_string());
            return (Variables::new(), vec![Problem::error(span, why)]);
        }
    };
    let (variables, bad_lines) = parse(&source);
    let mut problems = Vec::new();
    for line in bad_lines {
        let span = Span::Elsewhere(format!("{}:{line}", file.display()));
        let message = "this line is not NAME=value, or its value has a $ that names no variable";
        let hint = "put a value that has spaces, quotes, $ or \\ in 'single quotes'";
        problems.push(Problem::error(span, message).hint(hint));
    }
    (variables, problems)
}

fn read_source(file: &Path) -> Result<String, String> {
    match std::fs::read(file) {
        Ok(bytes) => Ok(text::decode_file(&bytes)?.into_owned()),
        // `.env` is also a common name for the folder of a Python environment.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {
            Ok(String::new())
        }
        Err(error) => Err(format!("cannot read it: {error}")),
    }
}

/// Returns the variables, and the numbers of the lines that have mistakes.
fn parse(source: &str) -> (Variables, BTreeSet<usize>) {
    let source = text::with_line_feeds(source);
    let mut variables = Variables::new();
    let mut bad_lines = BTreeSet::new();
    for entry in dotenvy::from_read_iter(source.as_bytes()) {
        match entry {
            Ok((name, value)) => {
                variables.insert(name, value);
            }
            Err(error) => {
                let previous = bad_lines.last().copied().unwrap_or(0);
                bad_lines.insert(line_of_error(&source, &error, previous));
            }
        }
    }
    // dotenvy replaces an unset variable with nothing, and gives no error. That would silently
    // change the password `pa$word` to `pa`.
    for (offset, _) in source.match_indices('$') {
        let before = &source[..offset];
        let after = &source[offset + 1..];
        if !starts_with_set_variable(after, &variables) && is_substituted(before, after) {
            bad_lines.insert(before.matches('\n').count() + 1);
        }
    }
    (variables, bad_lines)
}

/// dotenvy's error has no line number, but it quotes the end of the bad line. This returns the
/// number of the first line after `previous` that ends in that way.
fn line_of_error(source: &str, error: &dotenvy::Error, previous: usize) -> usize {
    let quoted = match error {
        dotenvy::Error::LineParse(quoted, _) => quoted.lines().next().unwrap_or_default().trim(),
        _ => "",
    };
    let mut later_lines = source.lines().skip(previous);
    let index = later_lines.position(|line| line.trim_end().ends_with(quoted));
    previous + index.unwrap_or(0) + 1
}

/// Returns whether `text` starts with `NAME` or `{NAME}`, for a variable that is set.
fn starts_with_set_variable(text: &str, variables: &Variables) -> bool {
    let name = match text.strip_prefix('{') {
        Some(rest) => rest.split('}').next(),
        None => text.split(|c: char| !c.is_alphanumeric()).next(),
    };
    name.is_some_and(|name| variables.contains_key(name) || std::env::var_os(name).is_some())
}

/// Asks dotenvy whether it takes a `$` between `before` and `after` as the start of a variable.
/// It does not if the `$` is in single quotes, escaped or in a comment. To find out, this puts a
/// variable of its own in that position, and looks for the variable's value in the result.
///
/// dotenvy does not check the text that follows a bare `$name`, so a line can be valid with its own
/// `$` and not with this variable. A new error therefore also shows that the `$` is substituted.
fn is_substituted(before: &str, after: &str) -> bool {
    const MARKER: char = '\u{ffff}';
    let probe = format!("WHARFAGE_MARKER={MARKER}\n{before}${{WHARFAGE_MARKER}}{after}");
    let entries = dotenvy::from_read_iter(probe.as_bytes()).skip(1);
    entries.flatten().any(|(_, value)| value.contains(MARKER))
        || count_errors(&probe) > count_errors(&format!("{before}${after}"))
}

fn count_errors(source: &str) -> usize {
    let entries = dotenvy::from_read_iter(source.as_bytes());
    entries.filter(Result::is_err).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dollar_that_would_vanish_is_an_error() {
        let source = "A=pa$word\nB=\"pa$$\"\nC='pa$word'\nD=pa\\$word # $5\nE=${C}\n# F=$x";
        let (variables, bad_lines) = parse(source);
        assert_eq!(bad_lines, BTreeSet::from([1, 2]));
        for name in ["C", "D", "E"] {
            assert_eq!(variables[name], "pa$word");
        }
    }

    #[test]
    fn a_dollar_is_judged_by_the_quotes_around_it_even_across_lines() {
        let source = "A='x'$word\nB=x'$word'\nC=\"one\npa$word two\"\nD='one\nE=$word'\n";
        let (_, bad_lines) = parse(source);
        assert_eq!(bad_lines, BTreeSet::from([1, 4]));
    }

    #[test]
    fn a_dollar_is_an_error_whatever_follows_its_name() {
        for source in ["PASS=pa$word x", r#"PASS="pa$word\d""#] {
            let (_, bad_lines) = parse(source);
            assert_eq!(bad_lines, BTreeSet::from([1]), "{source}");
        }
    }

    #[test]
    fn a_bad_line_is_numbered_and_the_rest_is_read() {
        let source = "# note\r\nexport A=1\r\nB=two words\r\nC='x y'\r\nnonsense\r\n";
        let (variables, bad_lines) = parse(source);
        assert_eq!(bad_lines, BTreeSet::from([3, 5]));
        assert_eq!(variables["A"], "1");
        assert_eq!(variables["C"], "x y");
    }
}
