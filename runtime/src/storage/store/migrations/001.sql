-- Times are epoch milliseconds. This runs unchanged on SQLite and PostgreSQL.

-- A cache of the dead-letter queues. A scan rebuilds it.
CREATE TABLE wharfage_letters (
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    failed_at BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    reported BIGINT NOT NULL DEFAULT 0,
    auto_retried BIGINT NOT NULL,
    retries BIGINT NOT NULL,
    category TEXT NOT NULL,
    severity TEXT NOT NULL,
    task_type TEXT,
    partner TEXT,
    route TEXT,
    plugin TEXT,
    digest TEXT,
    code TEXT,
    body_hash TEXT NOT NULL,
    body_size BIGINT NOT NULL,
    body_kind TEXT NOT NULL,
    reason TEXT NOT NULL,
    properties TEXT NOT NULL,
    headers TEXT NOT NULL,
    body TEXT NOT NULL,
    search TEXT NOT NULL,
    PRIMARY KEY (queue, id)
);
CREATE INDEX wharfage_letters_in_order ON wharfage_letters (queue, failed_at, id);
CREATE INDEX wharfage_letters_by_category ON wharfage_letters (queue, category, reported);

-- `id` is a hash of the queue, task type, partner and key.
-- `lease_until` is 0 unless a run has claimed the row and not reported back.
CREATE TABLE wharfage_trackers (
    id TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    task_type TEXT NOT NULL,
    partner TEXT,
    key_values TEXT NOT NULL,
    state TEXT NOT NULL,
    stage TEXT,
    lease TEXT,
    lease_until BIGINT NOT NULL DEFAULT 0,
    task_id TEXT,
    attempts BIGINT NOT NULL,
    duration_ms BIGINT,
    last_error TEXT,
    labels TEXT NOT NULL,
    annotations TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE INDEX wharfage_trackers_by_state ON wharfage_trackers (queue, state, stage);

CREATE TABLE wharfage_audit (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    queue TEXT,
    count BIGINT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX wharfage_audit_in_order ON wharfage_audit (at);

-- When something that replicas must agree on was last done, and who is about to do it again.
CREATE TABLE wharfage_marks (
    name TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    claimed_until BIGINT NOT NULL
);

-- Plugins' keys. `scope` is a hash of the plugin's name and the partner.
CREATE TABLE wharfage_keys (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    value BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (scope, name)
);
CREATE INDEX wharfage_keys_by_expiry ON wharfage_keys (expires_at);
