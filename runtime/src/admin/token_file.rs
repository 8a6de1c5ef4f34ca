//! The admin token that a host generates when its configuration lists none.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, ensure};

use crate::{
    config::{Admin, Role, Secret, Token},
    model::text,
};

/// Returns the configured tokens. If there are none, it returns the token in the token file, which
/// the first start generates.
pub fn tokens(admin: &Admin) -> anyhow::Result<Vec<Token>> {
    if !admin.tokens.is_empty() {
        return Ok(admin.tokens.clone());
    }
    let file = &admin.token_file;
    if !file.exists() {
        create_token_file(file).with_context(|| {
            format!(
                "cannot write an admin token to {}; set admin.tokens or admin.token_file",
                file.display()
            )
        })?;
    }
    tracing::info!(
        file = %file.display(),
        "no token is configured; the admin token is in this file"
    );
    Ok(vec![Token {
        name: "admin".to_owned(),
        secret: read_token_file(file)?,
        role: Role::Admin,
        partner: None,
    }])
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
    let mut random = [0; 24];
    rustls::crypto::aws_lc_rs::default_provider()
        .secure_random
        .fill(&mut random)
        .map_err(|_| io::Error::other("no random numbers"))?;
    // A temporary file has mode 0600, so only its owner can read the token.
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(temporary, "{}", hex::encode(random))?;
    temporary.as_file().sync_all()?;
    match temporary.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
