//! The requests and replies for tokens, and for signing in.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::config::Role;

/// Which tokens to list.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TokensQuery {
    /// Whether to include the tokens that were revoked or expired in the last 30 days.
    pub all: Option<bool>,
    pub partner: Option<String>,
}

/// The configuration's tokens, and then the store's.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Tokens)]
pub struct TokensReply {
    pub tokens: Vec<TokenReply>,
}

/// A token, without its secret. One from the configuration has no id and no times.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Token)]
pub struct TokenReply {
    pub id: Option<String>,
    pub name: String,
    pub role: Role,
    pub partner: Option<String>,
    pub source: TokenSource,
    pub state: TokenState,
    pub created_by: Option<String>,
    pub created_at: Option<String>,
    pub expires_at: Option<String>,
    /// This can be up to a minute behind.
    pub last_used_at: Option<String>,
}

/// Where a token comes from.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TokenSource {
    Configuration,
    Store,
    SignIn,
}

/// Whether a token works.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TokenState {
    Valid,
    Expired,
    Revoked,
}

/// A request for a new token.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CreateToken)]
pub struct CreateTokenRequest {
    /// The name that the audit log shows. Two tokens can have one name, as they do in a rotation.
    pub name: String,
    pub role: Role,
    /// This is required for the role `partner`, and refused for any other.
    pub partner: Option<String>,
    /// How long the token lasts, such as 90d, or the date or time at which it ends.
    pub expires: Option<String>,
}

/// A new token.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = CreatedToken)]
pub struct CreatedTokenReply {
    /// What the caller sends as its token. It is never shown again.
    pub secret: String,
    pub token: TokenReply,
    /// What else the token has changed.
    pub warning: Option<String>,
}

/// A request to end tokens in the store.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = RevokeToken)]
pub struct RevokeTokenRequest {
    /// A token's id, or a name, which stands for every token and sign-in that has it.
    pub token: String,
}

/// The ways to sign in, besides a token.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = SignInMethods)]
pub struct SignInMethodsReply {
    /// The dashboard's address, at which single sign-on must begin. It is null if there is none.
    pub single_sign_on_at: Option<String>,
}

/// The start of a single sign-on.
#[derive(Serialize, ToSchema)]
#[schema(as = BegunSignIn)]
pub struct BegunSignInReply {
    /// The provider's page, to which the browser goes.
    pub url: String,
    /// A secret that the browser keeps until it comes back.
    pub attempt: String,
}

/// What the browser has come back from the provider with.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = FinishSignIn)]
pub struct FinishSignInRequest {
    pub attempt: String,
    pub code: String,
    pub state: String,
}
