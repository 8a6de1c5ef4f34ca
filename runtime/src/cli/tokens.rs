//! `wharfage token` creates, lists and revokes API tokens, through a running host.

use anyhow::Result;

use super::{
    client::{Client, Reply, optional_cell, print_message, print_warning},
    output,
};
use crate::{
    admin::types::{
        ChangedReply, CreateTokenRequest, CreatedTokenReply, RevokeTokenRequest, TokenReply,
        TokenSource, TokensQuery, TokensReply,
    },
    config::Role,
    model::text,
};

/// The subcommands of `wharfage token`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token, and print it. The store keeps only its hash, so it is never shown again
    Create {
        /// The name that the audit log shows for the token
        name: String,
        /// What the token may do. With --partner, the default is partner
        #[arg(long, value_enum, required_unless_present = "partner")]
        role: Option<Role>,
        /// The partner that the token belongs to
        #[arg(long)]
        partner: Option<String>,
        /// How long the token lasts, such as 90d, or the date on which it ends
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
    },
    /// List the tokens and the sign-ins, without their secrets
    List {
        /// Include those that were revoked or expired in the last 30 days
        #[arg(long)]
        all: bool,
        /// Only this partner's tokens
        #[arg(long)]
        partner: Option<String>,
    },
    /// End a token on every replica
    Revoke {
        /// A token's id, or a name, which stands for every token and sign-in that has it
        #[arg(value_name = "ID_OR_NAME")]
        id_or_name: String,
    },
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create {
            name,
            role,
            partner,
            expires,
        } => {
            // The parser requires --role unless there is a --partner.
            let role = role.unwrap_or(Role::Partner);
            let reply = client
                .post(
                    &["tokens"],
                    &CreateTokenRequest {
                        name,
                        role,
                        partner,
                        expires,
                    },
                )
                .await?;
            client.print(&reply, print_created)
        }
        Command::List { all, partner } => {
            let reply: Reply<TokensReply> = client
                .get_with_query(
                    &["tokens"],
                    &TokensQuery {
                        all: Some(all),
                        partner,
                    },
                )
                .await?;
            client.print(&reply, |listed| {
                output::page(
                    [
                        "ID",
                        "NAME",
                        "ROLE",
                        "PARTNER",
                        "FROM",
                        "STATE",
                        "EXPIRES (UTC)",
                        "LAST USED (UTC)",
                    ],
                    listed.tokens.iter().map(token_row).collect(),
                    output::Extent::Whole,
                    "tokens",
                )
            })
        }
        Command::Revoke { id_or_name } => {
            let reply: Reply<ChangedReply> = client
                .post(
                    &["tokens", "revoke"],
                    &RevokeTokenRequest { token: id_or_name },
                )
                .await?;
            client.print(&reply, |revoked| print_message(&revoked.message))
        }
    }
}

/// Only the secret goes to standard output, so that a script can capture it.
fn print_created(created: &CreatedTokenReply) -> Result<()> {
    let token = &created.token;
    let id = optional_cell(token.id.as_ref());
    let note = format!(
        "created the token {} with the id {id}; it is shown only now",
        token.name
    );
    eprintln!("{}", text::printable(&note));
    print_warning(created.warning.as_deref());
    print_message(&created.secret)
}

fn token_row(token: &TokenReply) -> [String; 8] {
    let time = |time: &Option<String>| match time {
        Some(time) => output::brief_time(time),
        None if token.source == TokenSource::Configuration => String::new(),
        None => "never".to_owned(),
    };
    [
        optional_cell(token.id.as_ref()),
        token.name.clone(),
        token.role.to_string(),
        optional_cell(token.partner.as_ref()),
        token.source.to_string(),
        token.state.to_string(),
        time(&token.expires_at),
        time(&token.last_used_at),
    ]
}
