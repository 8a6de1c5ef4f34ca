//! The admin token that a host generates when its configuration lists none.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, ensure};

use crate::{
    config::{Role, Secret, Token},
    model::text,
};

/// Returns the admin's token in `file`. If there is no such file, this generates it.
pub fn load_or_create(file: &Path) -> anyhow::Result<Token> {
    if !file.exists() {
        create_token_file(file).with_context(|| {
            format!(
                "cannot write an admin token to {}; set admin.tokens or admin.token_file",
                file.display()
            )
        })?;
    }
    Ok(Token {
        name: "admin".to_owned(),
        secret: read_token_file(file)?,
        role: Role::Admin,
        partner: None,
    })
}

/// Reads the token in `file`, without the white space around it.
pub fn read_token_file(file: &Path) -> anyhow::Result<Secret> {
    let bytes = fs::read(file)
        .with_context(|| format!("cannot read the admin token in {}", file.display()))?;
    let token = text::decode_file(&bytes)
        .map_err(anyhow::Error::msg)?
        .trim()
        .to_owned();
    ensure!(
        !token.is_empty(),
        "{} is empty; delete it to get a new token",
        file.display()
    );
    Ok(Secret::new(token))
}

/// Writes a random token to `file`. If another process creates the file first, its token is kept.
fn create_token_file(file: &Path) -> io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // A temporary file has mode 0600, so only its owner can read the token.
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(temporary, "{}", super::random_secret()?)?;
    temporary.as_file().sync_all()?;
    match temporary.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
