-- The tasks of ordered queues that have left for a wait queue. A key is blocked while it has a row
-- in the state 'waiting'. A row in another state is kept for a time, so that a copy of its message
-- which arrives late can be recognised.
CREATE TABLE wharfage_sequences (
    token TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    partner TEXT NOT NULL,
    order_key TEXT NOT NULL,
    number BIGINT NOT NULL,
    state TEXT NOT NULL,
    is_sent BIGINT NOT NULL,
    task_id TEXT NOT NULL,
    -- This is NULL until the task has had a turn of its own.
    reason TEXT,
    since BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE INDEX wharfage_sequences_by_key
ON wharfage_sequences (queue, state, partner, order_key, number, since);
CREATE INDEX wharfage_sequences_by_time ON wharfage_sequences (state, updated_at);
