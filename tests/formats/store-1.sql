-- A store of schema 1, on either engine. Never change this file.

CREATE TABLE wharfage_schema (version BIGINT PRIMARY KEY);
INSERT INTO wharfage_schema VALUES (1);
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
CREATE TABLE wharfage_marks (
    name TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    claimed_until BIGINT NOT NULL
);
CREATE TABLE wharfage_keys (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    value BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (scope, name)
);
CREATE INDEX wharfage_keys_by_expiry ON wharfage_keys (expires_at);

INSERT INTO wharfage_trackers VALUES ('1e5cf0c96af838be493395c46ab2d251', 'store_1', 'TEST', 'ACME', '["log-7"]', 'processed', 'downloaded',
    NULL, 0, 'task-7', 2, 1500, 'it timed out once', '{"x-log":"7.igc"}', '{"job":"J1"}', 1767225600000, 1767225660000);
INSERT INTO wharfage_keys VALUES ('14111dc5b7d3ea707b1a5a4c539e2d9c', 'cursor', CAST('page 9' AS @BLOB@), 9223372036854775807);
INSERT INTO wharfage_audit VALUES ('0194', 1767225720000, 'ops', 'purge', 'store_1', 12, 'after the outage');
INSERT INTO wharfage_marks VALUES ('warning:store_1', 1767225780000, 0);
