//! Reading the JSON that a user hands to a command.

use std::{io::Read, path::PathBuf};

use anyhow::{Context, Error, Result, bail};
use bytes::Bytes;
use serde_json::value::RawValue;

use crate::model::text;

/// Reads `file`, or standard input if `file` is `None` or `-`.
///
/// Returns the input's name, for use in error messages, and its bytes.
pub fn read(file: Option<PathBuf>) -> Result<(String, Vec<u8>)> {
    if let Some(file) = file.filter(|file| file.as_os_str() != "-") {
        let name = file.display().to_string();
        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {name}"))?;
        return Ok((name, bytes));
    }
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input)?;
    Ok(("standard input".to_owned(), input))
}

/// Splits the input into its JSON values, and keeps each exactly as it is written.
///
/// With `split_arrays`, each element of a top-level array counts as a value of its own.
pub fn json_values(input: &[u8], split_arrays: bool) -> Result<Vec<Bytes>> {
    // Files that were joined with `cat` have a byte order mark at the start of each.
    let input = text::decode_file(input)
        .map_err(Error::msg)?
        .replace("\n\u{feff}", "\n");
    // Some Windows tools end a file with Ctrl-Z.
    let input = input.trim_end_matches('\x1a');

    let mut bodies = Vec::new();
    for value in serde_json::Deserializer::from_str(input).into_iter::<&RawValue>() {
        let json = value.context("it is not JSON or JSON Lines")?.get();
        if split_arrays && json.starts_with('[') {
            let elements: Vec<&RawValue> = serde_json::from_str(json)?;
            for element in elements {
                bodies.push(Bytes::from(element.get().to_owned()));
            }
        } else {
            bodies.push(Bytes::from(json.to_owned()));
        }
    }
    if bodies.is_empty() {
        bail!("it is empty");
    }
    Ok(bodies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_split_without_being_rewritten() {
        let input =
            "\u{feff}{\"n\": 1.10}\r\n\r\n\u{feff}[\n 12345678901234567890123, {}\n]".as_bytes();
        assert_eq!(
            json_values(input, false).unwrap(),
            ["{\"n\": 1.10}", "[\n 12345678901234567890123, {}\n]"]
        );
        assert_eq!(
            json_values(input, true).unwrap(),
            ["{\"n\": 1.10}", "12345678901234567890123", "{}"]
        );
    }

    #[test]
    fn a_bad_value_is_named_by_its_line() {
        assert_eq!(
            format!("{:#}", json_values(b"{}\n{oops}\n", false).unwrap_err()),
            "it is not JSON or JSON Lines: key must be a string at line 2 column 2"
        );
    }
}
