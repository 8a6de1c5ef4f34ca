-- Hosts of schema 3 may still be running, and they insert rows without naming the columns. So this
-- migration changes the columns of no table.

CREATE INDEX wharfage_audit_by_queue ON wharfage_audit (queue, at);
CREATE INDEX wharfage_marks_by_time ON wharfage_marks (at);
CREATE INDEX wharfage_redrives_by_queue ON wharfage_redrives (queue, created_at);

-- When a host last had each queue in its configuration.
CREATE TABLE wharfage_queues (
    queue TEXT PRIMARY KEY,
    configured_at BIGINT NOT NULL
);

-- The latest revision of each plugin's release that rolled back a canary. Such a revision removes
-- the canary, and keeps the active version, the file and the owner. A trigger writes these rows, so
-- that a rollback by a host of schema 3 is recorded too.
CREATE TABLE wharfage_canary_rollbacks (
    plugin TEXT PRIMARY KEY,
    revision BIGINT NOT NULL
);
