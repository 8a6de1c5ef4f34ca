-- The API tokens that `wharfage token create` and single sign-on have made. `hash` is the SHA-256
-- of the token. `rule` is set for a sign-in, and names the rule of `admin.oidc.roles` that allowed it.
CREATE TABLE wharfage_tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    partner TEXT,
    rule TEXT,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    last_used_at BIGINT,
    revoked_at BIGINT
);
CREATE INDEX wharfage_tokens_by_expiry ON wharfage_tokens (expires_at);
CREATE INDEX wharfage_tokens_by_revocation ON wharfage_tokens (revoked_at);
