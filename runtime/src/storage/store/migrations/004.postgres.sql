-- Unlike SQLite's, this index leaves out the partner and the task type. They have no limit on their
-- length, and PostgreSQL refuses an index entry of more than about 2,700 bytes.
CREATE INDEX wharfage_trackers_by_time ON wharfage_trackers (updated_at);

CREATE FUNCTION wharfage_canary_rolled_back() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO wharfage_canary_rollbacks VALUES (NEW.plugin, NEW.revision)
    ON CONFLICT (plugin) DO UPDATE SET revision = excluded.revision;
    RETURN NULL;
END $$;
CREATE TRIGGER wharfage_canary_rolled_back AFTER UPDATE OF revision ON wharfage_releases
FOR EACH ROW WHEN (
    OLD.canary IS NOT NULL AND NEW.canary IS NULL
    AND OLD.active = NEW.active AND OLD.file = NEW.file AND OLD.owner = NEW.owner
) EXECUTE FUNCTION wharfage_canary_rolled_back();

-- Schema 3 recorded a canary's rollback only in the note. Creating the trigger has locked the
-- table, so no rollback falls between the two.
INSERT INTO wharfage_canary_rollbacks
SELECT plugin, revision FROM wharfage_releases WHERE note LIKE 'the canary %';
