//! Reads just enough T-SQL to check a plugin's statement, and to split a migration at its `GO`s.
//!
//! T-SQL needs no separator between statements, so `SELECT 1 COMMIT` is two of them. Every word of
//! a plugin's statement is therefore checked, and not only the first.

use crate::{
    model::text,
    storage::databases::{SqlError, SqlErrorKind, Value},
};

/// The words that a statement may start with.
pub const FIRST_WORDS: &[&str] = &[
    "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "EXEC", "EXECUTE", "DECLARE", "IF",
];

/// The words that a statement may not have outside quotes. T-SQL reserves nearly all of them, so
/// no plain name can be one.
const FORBIDDEN_WORDS: &[&str] = &[
    // These begin or end a transaction, or skip the host's part of the batch.
    "COMMIT",
    "ROLLBACK",
    "SAVE",
    "TRAN",
    "TRANSACTION",
    "RETURN",
    "GOTO",
    // These change the schema, the permissions or the server.
    "CREATE",
    "ALTER",
    "DROP",
    "TRUNCATE",
    "TRIGGER",
    "GRANT",
    "DENY",
    "REVOKE",
    "BACKUP",
    "RESTORE",
    "CHECKPOINT",
    "DBCC",
    "KILL",
    "RECONFIGURE",
    "SHUTDOWN",
    // These reach past the database.
    "USE",
    "BULK",
    "OPENDATASOURCE",
    "OPENQUERY",
    "OPENROWSET",
    // These leave something on the connection for the next run.
    "CURSOR",
    "SETUSER",
    "CONTEXT_INFO",
];

/// The system's procedures that run unchecked text, or leave something on the connection. A
/// statement may not name one, even in brackets.
const FORBIDDEN_PROCEDURES: &[&str] = &[
    "SP_EXECUTESQL",
    "SP_SQLEXEC",
    "SP_PREPARE",
    "SP_PREPEXEC",
    "SP_CURSOROPEN",
    "SP_CURSORPREPEXEC",
    "SP_MSFOREACHDB",
    "SP_MSFOREACHTABLE",
    "SP_SET_SESSION_CONTEXT",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A keyword, a plain name, a variable or a number.
    Word,
    /// `$` and a number.
    Parameter,
    Quoted,
    /// White space or a comment.
    Blank,
    Symbol,
}

/// Splits text into tokens, which together are the whole text.
fn tokens(mut rest: &str) -> Result<Vec<(Kind, &str)>, &'static str> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_@#$".contains(c);
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let digits_after_first = || rest[1..].bytes().take_while(u8::is_ascii_digit).count();
        let (kind, length) = match first {
            '\'' | '"' => (Kind::Quoted, quoted_length(rest, first)?),
            '[' => (Kind::Quoted, quoted_length(rest, ']')?),
            '-' if rest.starts_with("--") => (Kind::Blank, line_comment_length(rest)?),
            '/' if rest.starts_with("/*") => (Kind::Blank, block_comment_length(rest)?),
            '$' if digits_after_first() > 0 => (Kind::Parameter, 1 + digits_after_first()),
            _ if is_in_word(first) => (
                Kind::Word,
                rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            ),
            _ if first.is_whitespace() => (Kind::Blank, first.len_utf8()),
            _ => (Kind::Symbol, first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        tokens.push((kind, token));
    }
    Ok(tokens)
}

/// Inside quotes or brackets, the closing character is written twice.
fn quoted_length(text: &str, closing: char) -> Result<usize, &'static str> {
    let mut end = 1;
    loop {
        end += text[end..]
            .find(closing)
            .ok_or("a quote or a bracket is never closed")?
            + 1;
        if !text[end..].starts_with(closing) {
            return Ok(end);
        }
        end += 1;
    }
}

fn line_comment_length(text: &str) -> Result<usize, &'static str> {
    let comment = text.split('\n').next().unwrap_or(text);
    // Servers disagree on whether a carriage return ends a line.
    if comment.trim_end().contains('\r') {
        return Err("a comment has a carriage return with no line feed");
    }
    Ok(comment.len())
}

/// Block comments nest.
fn block_comment_length(text: &str) -> Result<usize, &'static str> {
    let mut depth = 0;
    let mut end = 0;
    while let Some(pair) = text.as_bytes().get(end..end + 2) {
        match pair {
            b"/*" => depth += 1,
            b"*/" => depth -= 1,
            _ => {
                end += 1;
                continue;
            }
        }
        end += 2;
        if depth == 0 {
            return Ok(end);
        }
    }
    Err("a comment is never closed")
}

/// Returns whether the server would find this keyword in the token.
fn is_keyword(token: &str, keyword: &str) -> bool {
    // A number needs no space after it, so `1COMMIT` and `1eCOMMIT` end in a keyword.
    let follows_number = token.starts_with(|c: char| c.is_ascii_digit() || c == '$');
    token.eq_ignore_ascii_case(keyword)
        || follows_number && token.to_ascii_uppercase().ends_with(keyword)
}

/// Describes the first thing in a statement that a plugin may not have, if there is one.
fn find_forbidden(tokens: &[(Kind, &str)]) -> Option<&'static str> {
    let significant = tokens.iter().filter(|(kind, _)| *kind != Kind::Blank);
    let words: Vec<_> = significant.map(|(_, token)| *token).collect();
    for (index, token) in words.iter().enumerate() {
        if let Some(word) = FORBIDDEN_WORDS.iter().find(|word| is_keyword(token, word)) {
            return Some(word);
        }
        let name = token.trim_matches(['[', ']', '"', ' ']);
        let mut procedures = FORBIDDEN_PROCEDURES.iter();
        if let Some(procedure) = procedures.find(|one| one.eq_ignore_ascii_case(name)) {
            return Some(procedure);
        }
        if is_keyword(token, "EXEC") || is_keyword(token, "EXECUTE") {
            // The procedure's result may be assigned, as in `EXEC @result = name`.
            if let [_, "=", target, ..] | [target, ..] = &words[index + 1..]
                && target.starts_with(['(', '@', '$'])
            {
                return Some("EXEC without the plain name of a procedure");
            }
        }
    }
    None
}

/// Checks a plugin's statement, and returns it with the driver's names for its parameters.
///
/// A null is written into the text, because a null parameter must have a type, and no type can be
/// converted to every other.
pub fn checked_statement(sql: &str, params: &[Value]) -> Result<String, SqlError> {
    let invalid = |why: &str| SqlError::new(SqlErrorKind::Invalid, why);
    let tokens = tokens(sql).map_err(invalid)?;
    if let Some(what) = find_forbidden(&tokens) {
        let why = format!(
            "a plugin's statement cannot have {what}; the host commits, and migrations change \
             the schema"
        );
        return Err(SqlError::new(SqlErrorKind::Denied, why));
    }
    let mut rewritten = String::with_capacity(sql.len());
    let mut highest_parameter = 0;
    for (kind, token) in tokens {
        if kind != Kind::Parameter {
            rewritten += token;
            continue;
        }
        let number: usize = token[1..].parse().unwrap_or(usize::MAX);
        highest_parameter = highest_parameter.max(number);
        rewritten += &match number.checked_sub(1).and_then(|index| params.get(index)) {
            Some(Value::Null) => " NULL ".to_owned(),
            Some(_) => format!(" @P{number} "),
            None => {
                let token = text::shorten(token, 20);
                return Err(invalid(&format!("there is no parameter for {token}")));
            }
        };
    }
    if highest_parameter != params.len() {
        let given = params.len();
        return Err(invalid(&format!(
            "it takes {highest_parameter} parameters, and got {given}"
        )));
    }
    Ok(rewritten)
}

/// Splits a script at each line that has only `GO`, and perhaps a semicolon or a comment. Each batch
/// comes with the number of its first line.
pub fn batches(script: &str) -> Result<Vec<(usize, String)>, SqlError> {
    let invalid = |why| SqlError::new(SqlErrorKind::Invalid, why);
    let tokens = tokens(script).map_err(invalid)?;
    let mut batches = vec![(1, String::new())];
    let mut next_line = 1;
    for line in tokens.split_inclusive(|(_, token)| *token == "\n") {
        next_line += line
            .iter()
            .flat_map(|(_, token)| token.matches('\n'))
            .count();
        let is_significant = |(kind, token): &&(Kind, &str)| *kind != Kind::Blank && *token != ";";
        let words: Vec<_> = line
            .iter()
            .filter(is_significant)
            .map(|(_, word)| *word)
            .collect();
        match words[..] {
            [go] if go.eq_ignore_ascii_case("go") => batches.push((next_line, String::new())),
            [go, count] if go.eq_ignore_ascii_case("go") && count.parse::<u32>().is_ok() => {
                return Err(invalid(
                    "GO with a count is not supported; use a WHILE loop",
                ));
            }
            _ => {
                if let Some((_, batch)) = batches.last_mut() {
                    batch.extend(line.iter().map(|(_, token)| *token));
                }
            }
        }
    }
    batches.retain(|(_, batch)| !batch.trim().is_empty());
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::seeded;

    #[test]
    fn a_second_statement_cannot_hide_behind_the_first() {
        for sql in [
            "SELECT 1 COMMIT",
            "SELECT 1;commit",
            "SELECT 1COMMIT",
            "SELECT 1eCOMMIT",
            "SELECT 1.ROLLBACK",
            "SELECT 0x1ROLLBACK",
            "SELECT $1COMMIT",
            "SELECT £1COMMIT",
            "SELECT 1\u{a0}COMMIT",
            "SELECT 1\u{1}COMMIT",
            "SELECT 'a''b'COMMIT",
            "SELECT 'a\\'COMMIT --'",
            "SELECT 1 AS [a]]']COMMIT --'",
            "SELECT 1 /* /* */ ' */ COMMIT --'",
            "SELECT 1 -- '\nCOMMIT --'",
            "SELECT 1 BEGIN TRAN",
            "SELECT 1 DROP TABLE items",
            "SELECT 1 USE master",
            "EXEC /* */ ('COM' + 'MIT')",
            "EXEC sys.sp_executesql N'COMMIT'",
            "EXEC [sp_executesql ] N'COMMIT'",
            "EXEC sp_sqlexec 'COMMIT'",
            "SELECT 1EXEC('COMMIT')",
            "DECLARE @p sysname = 'sp_executesql' EXEC @p N'COMMIT'",
            "DECLARE @result INT EXEC @result = $1 N'COMMIT'",
        ] {
            let kind = checked_statement(sql, &[Value::Integer(1)]).map_err(|error| error.kind);
            assert_eq!(kind, Err(SqlErrorKind::Denied), "{sql:?}");
        }
        for sql in [
            "SELECT 1 -- \rCOMMIT",
            "SELECT 'a",
            "SELECT 1 /* /* */",
            "SELECT [a",
        ] {
            let kind = checked_statement(sql, &[]).map_err(|error| error.kind);
            assert_eq!(kind, Err(SqlErrorKind::Invalid), "{sql:?}");
        }
    }

    #[test]
    fn only_parameters_outside_quotes_are_renamed_and_their_count_must_fit() {
        let sql = "SELECT $2,$1, '$1 commit', [save], a$1, $action, CREATE_DTG, @use -- $3 drop";
        let params = [Value::Null, Value::Integer(1)];
        assert_eq!(
            checked_statement(sql, &params).unwrap(),
            "SELECT  @P2 , NULL , '$1 commit', [save], a$1, $action, CREATE_DTG, @use -- $3 drop"
        );
        for (sql, words) in [
            ("SELECT $1, $3", "no parameter for $3"),
            ("SELECT $0, $2", "no parameter for $0"),
            ("SELECT $1", "takes 1 parameters, and got 2"),
        ] {
            let error = checked_statement(sql, &params).unwrap_err();
            assert!(error.message.contains(words), "{error}");
        }
    }

    #[test]
    fn a_script_is_split_only_where_go_stands_alone() {
        let script = "GO\nA\n  go -- next\nB '\nGO\n' /*\nGO\n*/\nGOTO x\nGo;\n\nGO\nC go";
        assert_eq!(
            batches(script).unwrap(),
            [
                (2, "A\n"),
                (4, "B '\nGO\n' /*\nGO\n*/\nGOTO x\n"),
                (13, "C go")
            ]
            .map(|(line, batch)| (line, batch.to_owned()))
        );
        assert!(
            batches("A\nGO 5")
                .unwrap_err()
                .message
                .contains("GO with a count")
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn tokens_make_up_the_whole_text(sql in r#"[-/*'"\[\]$1aż\r\n ]{0,24}"#) {
            if let Ok(tokens) = tokens(&sql) {
                prop_assert_eq!(tokens.iter().map(|(_, token)| *token).collect::<String>(), sql);
            }
        }
    }
}
