//! Finds a person's name and role in the claims that the provider makes about them.

use serde_json::Value;

use super::SignInError;
use crate::{
    config::{Oidc, Role},
    model::text,
};

const MAX_NAME_BYTES: usize = 200;

/// Someone whom the provider vouches for, and who has a role.
#[derive(Debug)]
pub struct Person {
    pub name: String,
    pub role: Role,
    pub partner: Option<String>,
    /// The id of the rule that gave the role.
    pub rule: String,
    /// The id by which the provider knows the person. Unlike the name, they cannot choose it.
    pub subject: String,
}

/// `missing` says why some of the claims could not be fetched, if that is so.
pub fn person(
    config: &Oidc,
    claims: &Value,
    missing: Option<SignInError>,
) -> Result<Person, SignInError> {
    let name_claims = config.name_from.iter().map(String::as_str).chain(["sub"]);
    // At some providers, anyone can give their account someone else's address.
    let is_email = |claim: &str| claim.trim_start_matches('/') == "email";
    let email_verified = text::of_json(&claims["email_verified"]);
    let name = name_claims
        .filter(|claim| !is_email(claim) || email_verified != "false")
        .flat_map(|claim| values(claims, claim))
        .next()
        .unwrap_or_default();
    let name = text::shorten(&text::printable(&name), MAX_NAME_BYTES);
    for rule in &config.roles {
        let values = values(claims, &rule.claim);
        // This rule may have been theirs, and a later one could allow more.
        if values.is_empty()
            && let Some(error) = missing
        {
            return Err(error);
        }
        if is_email(&rule.claim) && email_verified != "true" {
            continue;
        }
        let partner = match (&rule.value, &values[..]) {
            (Some(value), _) if values.contains(value) => rule.partner.clone(),
            (Some(_), _) | (None, []) => continue,
            (None, [partner]) => Some(partner.clone()),
            (None, _) => {
                let cause = format!("the claim {} names several partners for {name}", rule.claim);
                return Err(SignInError::Refused(cause));
            }
        };
        return Ok(Person {
            name,
            role: rule.role,
            partner,
            rule: rule.id.clone(),
            subject: text::shorten(&text::of_json(&claims["sub"]), MAX_NAME_BYTES),
        });
    }
    Err(SignInError::NoRole(name))
}

/// Returns a claim's value, or each of its values if it is a list.
fn values(claims: &Value, claim: &str) -> Vec<String> {
    let values = match claims.get(claim).or_else(|| claims.pointer(claim)) {
        Some(Value::Array(values)) => &values[..],
        Some(value) => std::slice::from_ref(value),
        None => &[],
    };
    let plain = values
        .iter()
        .filter(|value| value.is_string() || value.is_number() || value.is_boolean());
    plain
        .map(text::of_json)
        .filter(|value| !value.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config;

    #[test]
    fn the_first_rule_that_matches_gives_the_role_and_an_unverified_address_counts_for_nothing() {
        let config = config(
            "queues.q = {}
            admin.public_url = 'https://wharfage.example'
            [admin.oidc]
            issuer = 'https://login.example'
            client_id = 'c'
            roles = [
                { claim = 'email', value = 'root@example.com', role = 'admin' },
                { claim = '/realm/roles', value = 'ops', role = 'viewer' },
                { claim = 'https://example.com/org', role = 'partner' },
            ]",
        );
        let outcome =
            |claims: Value| match person(config.admin.oidc.as_ref().unwrap(), &claims, None) {
                Ok(person) => format!("{} {} {:?}", person.name, person.role, person.partner),
                Err(error) => error.to_string(),
            };
        let org = "https://example.com/org";
        for (claims, expected) in [
            (
                json!({"email": "root@example.com", "email_verified": true, org: "A"}),
                "root@example.com admin None",
            ),
            (
                json!({"email": "root@example.com"}),
                "root@example.com has no role",
            ),
            (
                json!({"sub": "7", "email": "root@example.com", "email_verified": false}),
                "7 has no role",
            ),
            (
                json!({"name": "a\nb", "realm": {"roles": ["x", "ops"]}}),
                "a\\nb viewer None",
            ),
            (
                json!({"sub": "7", "realm": {"roles": "dev-ops"}, org: ""}),
                "7 has no role",
            ),
            (
                json!({"sub": "7", org: ["ACME"]}),
                "7 partner Some(\"ACME\")",
            ),
            (
                json!({"sub": "7", org: ["A", "B"]}),
                "names several partners for 7",
            ),
        ] {
            assert!(
                outcome(claims.clone()).contains(expected),
                "{}",
                outcome(claims)
            );
        }

        let outage = Some(SignInError::Provider("it is down".to_owned()));
        let refused = person(
            config.admin.oidc.as_ref().unwrap(),
            &json!({org: "A"}),
            outage,
        );
        assert!(matches!(refused, Err(SignInError::Provider(_))));
    }
}
