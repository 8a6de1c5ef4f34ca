-- Task history. Each task has one row, which says where it stands. `partner` is empty for none.
CREATE TABLE wharfage_tasks (
    number INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    partner TEXT NOT NULL,
    -- The times of the task's first and latest events.
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    -- Replicas write out of order. The columns below are those of the write with the latest `state_at`.
    state_at BIGINT NOT NULL,
    state TEXT NOT NULL,
    task_type TEXT,
    route TEXT,
    plugin TEXT,
    attempts BIGINT NOT NULL,
    duration_ms BIGINT,
    wait_reason TEXT,
    reason TEXT,
    next_run_at BIGINT,
    labels TEXT NOT NULL,
    letter_id TEXT,
    tracker_id TEXT,
    digest TEXT,
    archive_file TEXT
);
CREATE UNIQUE INDEX wharfage_tasks_by_id ON wharfage_tasks (id, queue, partner);
CREATE INDEX wharfage_tasks_by_time ON wharfage_tasks (queue, updated_at, created_at);
CREATE INDEX wharfage_tasks_by_partner ON wharfage_tasks (queue, partner, updated_at, created_at);
-- These two leave out the tasks that simply succeed, so that writing such a task stays cheap.
CREATE INDEX wharfage_tasks_by_state ON wharfage_tasks (queue, state, updated_at, created_at)
WHERE state <> 'succeeded';
CREATE INDEX wharfage_tasks_by_start ON wharfage_tasks (queue, created_at)
WHERE updated_at > created_at;

-- A hold that is repeated has the same `event_key`, and so updates its event. `detail` is JSON.
CREATE TABLE wharfage_task_events (
    task BIGINT NOT NULL REFERENCES wharfage_tasks ON DELETE CASCADE,
    event_key TEXT NOT NULL,
    at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    times BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (task, event_key)
);

-- What failed runs logged. `place` orders the lines of one millisecond.
CREATE TABLE wharfage_task_lines (
    task BIGINT NOT NULL REFERENCES wharfage_tasks ON DELETE CASCADE,
    line_partner TEXT NOT NULL,
    at BIGINT NOT NULL,
    place BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    line_plugin TEXT NOT NULL,
    line_digest TEXT NOT NULL,
    level TEXT NOT NULL,
    line TEXT NOT NULL
);
CREATE INDEX wharfage_task_lines_by_task ON wharfage_task_lines (task, at, place);
CREATE INDEX wharfage_task_lines_by_time ON wharfage_task_lines (at, place);
CREATE INDEX wharfage_task_lines_by_partner ON wharfage_task_lines (line_partner, at, place);

-- Each process writes its own totals for a minute, so a write that is repeated counts nothing twice.
CREATE TABLE wharfage_counts (
    queue TEXT NOT NULL,
    minute_at BIGINT NOT NULL,
    route TEXT NOT NULL,
    partner TEXT NOT NULL,
    writer TEXT NOT NULL,
    done BIGINT NOT NULL,
    skipped BIGINT NOT NULL,
    duplicate BIGINT NOT NULL,
    forwarded BIGINT NOT NULL,
    held BIGINT NOT NULL,
    retried BIGINT NOT NULL,
    dead_lettered BIGINT NOT NULL,
    archived BIGINT NOT NULL,
    PRIMARY KEY (queue, minute_at, route, partner, writer)
);

-- The periods in which history is incomplete. A running worker keeps a row with no `ended_at`, and
-- deletes it when it stops in good order. If the row goes stale instead, another worker ends it,
-- and it becomes a gap.
CREATE TABLE wharfage_gaps (
    id TEXT NOT NULL,
    queue TEXT NOT NULL,
    began_at BIGINT NOT NULL,
    ended_at BIGINT,
    dropped BIGINT,
    cause TEXT NOT NULL,
    PRIMARY KEY (queue, id)
);

-- `recording` is JSON, compressed with zstd. `owner` is the plugin's owner at the time of the run.
CREATE TABLE wharfage_recordings (
    queue TEXT NOT NULL,
    letter_id TEXT NOT NULL,
    stored_at BIGINT NOT NULL,
    plugin TEXT NOT NULL,
    owner TEXT NOT NULL,
    recording BYTEA NOT NULL,
    PRIMARY KEY (queue, letter_id)
);
