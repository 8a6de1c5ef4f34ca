-- An empty route or partner stands for all of them.
CREATE TABLE wharfage_pauses (
    queue TEXT NOT NULL,
    route TEXT NOT NULL,
    partner TEXT NOT NULL,
    actor TEXT NOT NULL,
    reason TEXT NOT NULL,
    since BIGINT NOT NULL,
    PRIMARY KEY (queue, route, partner)
);

-- What each replica says of its open breakers. One that has not said so lately has gone.
CREATE TABLE wharfage_breakers (
    replica TEXT NOT NULL,
    queue TEXT NOT NULL,
    route TEXT NOT NULL,
    partner TEXT NOT NULL,
    reason TEXT NOT NULL,
    since BIGINT NOT NULL,
    said_at BIGINT NOT NULL
);

-- Whoever moves `due_at` on takes the job's next step.
CREATE TABLE wharfage_redrives (
    id TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    partner TEXT NOT NULL,
    actor TEXT NOT NULL,
    selection TEXT NOT NULL,
    rate TEXT NOT NULL,
    max_failure_percent BIGINT NOT NULL,
    state TEXT NOT NULL,
    note TEXT NOT NULL,
    batches BIGINT NOT NULL,
    next_batch BIGINT NOT NULL,
    sent_at BIGINT NOT NULL,
    emptied_at BIGINT NOT NULL DEFAULT 0,
    due_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX wharfage_redrives_running ON wharfage_redrives (queue, partner) WHERE state = 'running';

-- A job's letters, as they were chosen at its start. Batch -1 is not its own: see `note_bystanders`.
CREATE TABLE wharfage_redriven (
    job TEXT NOT NULL,
    id TEXT NOT NULL,
    failed_at BIGINT NOT NULL,
    body_hash TEXT NOT NULL,
    state TEXT NOT NULL,
    batch BIGINT NOT NULL,
    PRIMARY KEY (job, id)
);
CREATE INDEX wharfage_redriven_by_state ON wharfage_redriven (job, state, batch, failed_at);

CREATE TABLE wharfage_versions (
    plugin TEXT NOT NULL,
    digest TEXT NOT NULL,
    owner TEXT NOT NULL,
    size BIGINT NOT NULL,
    actor TEXT NOT NULL,
    uploaded_at BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (plugin, digest)
);

-- Which version serves while the plugin's file has the digest `file`, and the plugin this `owner`.
-- A version is an upload's digest, or the word file.
CREATE TABLE wharfage_releases (
    plugin TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    file TEXT NOT NULL,
    owner TEXT NOT NULL,
    active TEXT NOT NULL,
    previous TEXT,
    canary TEXT,
    percent BIGINT NOT NULL,
    note TEXT NOT NULL,
    changed_at BIGINT NOT NULL,
    canary_runs BIGINT NOT NULL,
    canary_failures BIGINT NOT NULL,
    stable_runs BIGINT NOT NULL,
    stable_failures BIGINT NOT NULL
);
