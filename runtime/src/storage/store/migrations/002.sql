-- Running counts of the catalogue, so that a deep queue is no slower to look at. Each engine's triggers keep them.
-- The catalogue starts again, and the next scan fills it.

DROP TABLE wharfage_letters;
CREATE TABLE wharfage_letters (
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    failed_at BIGINT NOT NULL,
    failure_group TEXT NOT NULL,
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
CREATE INDEX wharfage_letters_by_group ON wharfage_letters (queue, failure_group, failed_at, id);

-- How many letters each failure group has.
CREATE TABLE wharfage_groups (
    queue TEXT NOT NULL,
    failure_group TEXT NOT NULL,
    task_type TEXT,
    partner TEXT,
    plugin TEXT,
    category TEXT NOT NULL,
    code TEXT,
    letters BIGINT NOT NULL,
    PRIMARY KEY (queue, failure_group)
);

-- How many letters failed in each span of `width` milliseconds. A position is a sum of these.
CREATE TABLE wharfage_spans (
    queue TEXT NOT NULL,
    width BIGINT NOT NULL,
    span BIGINT NOT NULL,
    letters BIGINT NOT NULL,
    PRIMARY KEY (queue, width, span)
);
