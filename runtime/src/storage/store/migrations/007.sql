-- The values of the queue's labels, as a JSON object. It is NULL until a scan has seen the letter,
-- and a filter then looks in the headers. Older hosts name the columns that they insert here.
ALTER TABLE wharfage_letters ADD COLUMN labels TEXT;

-- `about` is a JSON list of the partners, task types and routes that a change or a job concerned.
CREATE TABLE wharfage_audit_subjects (
    entry TEXT PRIMARY KEY REFERENCES wharfage_audit ON DELETE CASCADE,
    summary TEXT NOT NULL,
    about TEXT NOT NULL
);
CREATE TABLE wharfage_redrive_subjects (
    job TEXT PRIMARY KEY REFERENCES wharfage_redrives ON DELETE CASCADE,
    about TEXT NOT NULL
);

-- Each plugin's uploads are numbered from 1. `label` is empty if the upload was given none.
CREATE TABLE wharfage_version_names (
    plugin TEXT NOT NULL,
    digest TEXT NOT NULL,
    number BIGINT NOT NULL,
    label TEXT NOT NULL,
    PRIMARY KEY (plugin, digest)
);
INSERT INTO wharfage_version_names
SELECT plugin, digest, ROW_NUMBER() OVER (PARTITION BY plugin ORDER BY uploaded_at), ''
FROM wharfage_versions;

-- Who changed each plugin's release, and when. `version` is the one that began to serve.
CREATE TABLE wharfage_release_log (
    plugin TEXT NOT NULL,
    revision BIGINT NOT NULL,
    owner TEXT NOT NULL,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    version TEXT NOT NULL,
    name TEXT NOT NULL,
    percent BIGINT,
    summary TEXT NOT NULL,
    PRIMARY KEY (plugin, revision)
);
-- The log starts with each plugin's latest change, if the audit log still says who made it.
INSERT INTO wharfage_release_log
SELECT plugin, revision, owner, changed_at, actor,
    CASE WHEN canary IS NOT NULL THEN 'canary' WHEN action = 'activateFile' THEN 'file' ELSE action END,
    COALESCE(canary, active), substr(COALESCE(canary, active), 1, 12),
    CASE WHEN canary IS NOT NULL THEN percent END, note
FROM wharfage_releases JOIN wharfage_audit ON at >= changed_at AND detail = plugin || ': ' || note
WHERE action IN ('promote', 'rollback', 'activateFile') ON CONFLICT DO NOTHING;

CREATE INDEX wharfage_counts_by_partner ON wharfage_counts (partner, queue, minute_at);

-- How the runs of each version went, over all replicas.
CREATE TABLE wharfage_version_runs (
    minute_at BIGINT NOT NULL,
    plugin TEXT NOT NULL,
    digest TEXT NOT NULL,
    runs BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    PRIMARY KEY (minute_at, plugin, digest)
);

-- The alerts that a channel has been sent, and that have not been resolved. `alert` is JSON.
-- `seen_at` is when any replica last saw the problem. `queue` is empty for the broker.
CREATE TABLE wharfage_incidents (
    queue TEXT NOT NULL,
    channel TEXT NOT NULL,
    incident_key TEXT NOT NULL,
    alert TEXT NOT NULL,
    sent_at BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    PRIMARY KEY (queue, channel, incident_key)
);
CREATE INDEX wharfage_incidents_by_time ON wharfage_incidents (seen_at);
