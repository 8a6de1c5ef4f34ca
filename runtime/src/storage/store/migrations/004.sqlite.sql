-- The index has every column that a listing filters by, except the key. A listing therefore reads
-- from the table only the rows that it returns.
CREATE INDEX wharfage_trackers_by_time
ON wharfage_trackers (updated_at, queue, partner, task_type, state, stage);

CREATE TRIGGER wharfage_canary_rolled_back AFTER UPDATE OF revision ON wharfage_releases
WHEN OLD.canary IS NOT NULL AND NEW.canary IS NULL
    AND OLD.active = NEW.active AND OLD.file = NEW.file AND OLD.owner = NEW.owner
BEGIN
    INSERT INTO wharfage_canary_rollbacks VALUES (NEW.plugin, NEW.revision)
    ON CONFLICT (plugin) DO UPDATE SET revision = excluded.revision;
END;

-- Schema 3 recorded a canary's rollback only in the note.
INSERT INTO wharfage_canary_rollbacks
SELECT plugin, revision FROM wharfage_releases WHERE note LIKE 'the canary %';
