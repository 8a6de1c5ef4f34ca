-- `term` is a hash of the queue, a label's name and its value. The times are copies of the task's.
CREATE TABLE wharfage_task_labels (
    task BIGINT NOT NULL REFERENCES wharfage_tasks ON DELETE CASCADE,
    term BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (task, term)
) WITHOUT ROWID;
CREATE INDEX wharfage_task_labels_by_term ON wharfage_task_labels (term, last_at, first_at, task);
