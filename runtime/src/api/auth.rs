//! Bearer tokens. Any token may read; only an admin's may use another method than GET.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, ensure};
use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::ApiError;
use crate::{
    config::{Admin, Role, Secret, Token},
    message::text,
};

/// Who made a request. Handlers get it as an extension.
#[derive(Clone, serde::Serialize, utoipa::ToSchema)]
pub struct Caller {
    pub name: String,
    role: Role,
}

pub async fn guard(State(tokens): State<Arc<Vec<Token>>>, mut request: Request, next: Next) -> Response {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| Sha256::digest(token.trim()));
    // Digests have one length, and every token is compared, so the time taken says nothing.
    let is_given =
        |token: &Token| given.is_some_and(|given| given[..].ct_eq(&Sha256::digest(token.secret.expose())).into());
    match tokens.iter().fold(None, |found, token| if is_given(token) { Some(token) } else { found }) {
        None => {
            let message =
                if given.is_some() { "the token is wrong" } else { "send a token as Authorization: Bearer TOKEN" };
            ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
                .into_response()
        }
        Some(token) if token.role != Role::Admin && !request.method().is_safe() => ApiError::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            format!("{} is a viewer, and this needs an admin's token", token.name),
        )
        .into_response(),
        Some(token) => {
            request.extensions_mut().insert(Caller { name: token.name.clone(), role: token.role });
            next.run(request).await
        }
    }
}

/// The configured tokens, or else the one in the token file, which the first start makes up.
pub fn tokens(admin: &Admin) -> anyhow::Result<Vec<Token>> {
    if !admin.tokens.is_empty() {
        return Ok(admin.tokens.clone());
    }
    let file = &admin.token_file;
    if !file.exists() {
        create_token_file(file).with_context(|| {
            format!("cannot write an admin token to {}; set admin.tokens or admin.token_file", file.display())
        })?;
    }
    tracing::info!(file = %file.display(), "no token is configured; the admin token is in this file");
    Ok(vec![Token { name: "admin".to_owned(), secret: read_token_file(file)?, role: Role::Admin }])
}

pub fn read_token_file(file: &Path) -> anyhow::Result<Secret> {
    let bytes = fs::read(file).with_context(|| format!("cannot read the admin token in {}", file.display()))?;
    let token = text::decode_file(&bytes).map_err(anyhow::Error::msg)?.trim().to_owned();
    ensure!(!token.is_empty(), "{} is empty; delete it to get a new token", file.display());
    Ok(Secret::new(token))
}

/// A temporary file has mode 0600. If another process is quicker, its token stands.
fn create_token_file(file: &Path) -> io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut random = [0; 24];
    rustls::crypto::aws_lc_rs::default_provider()
        .secure_random
        .fill(&mut random)
        .map_err(|_| io::Error::other("no random numbers"))?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", hex::encode(random))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
