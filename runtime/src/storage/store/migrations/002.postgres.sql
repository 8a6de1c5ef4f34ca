-- One writer at a time, or two replicas could deadlock over the counts.
CREATE FUNCTION wharfage_take_turns() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_advisory_xact_lock(TG_RELID::bigint);
    RETURN NULL;
END $$;
CREATE TRIGGER wharfage_take_turns BEFORE INSERT OR UPDATE OR DELETE ON wharfage_letters
EXECUTE FUNCTION wharfage_take_turns();

CREATE FUNCTION wharfage_letter_added() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO wharfage_groups
    VALUES (NEW.queue, NEW.failure_group, NEW.task_type, NEW.partner, NEW.plugin, NEW.category, NEW.code, 1)
    ON CONFLICT (queue, failure_group) DO UPDATE SET letters = wharfage_groups.letters + 1;
    INSERT INTO wharfage_spans VALUES (NEW.queue, 256, NEW.failed_at / 256, 1)
    ON CONFLICT (queue, width, span) DO UPDATE SET letters = wharfage_spans.letters + 1;
    INSERT INTO wharfage_spans VALUES (NEW.queue, 65536, NEW.failed_at / 65536, 1)
    ON CONFLICT (queue, width, span) DO UPDATE SET letters = wharfage_spans.letters + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER wharfage_letter_added AFTER INSERT ON wharfage_letters
FOR EACH ROW EXECUTE FUNCTION wharfage_letter_added();

CREATE FUNCTION wharfage_letter_removed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE wharfage_groups SET letters = letters - 1 WHERE queue = OLD.queue AND failure_group = OLD.failure_group;
    DELETE FROM wharfage_groups WHERE letters = 0 AND queue = OLD.queue AND failure_group = OLD.failure_group;
    UPDATE wharfage_spans SET letters = letters - 1 WHERE queue = OLD.queue AND width = 256 AND span = OLD.failed_at / 256;
    DELETE FROM wharfage_spans WHERE letters = 0 AND queue = OLD.queue AND width = 256 AND span = OLD.failed_at / 256;
    UPDATE wharfage_spans SET letters = letters - 1 WHERE queue = OLD.queue AND width = 65536 AND span = OLD.failed_at / 65536;
    DELETE FROM wharfage_spans WHERE letters = 0 AND queue = OLD.queue AND width = 65536 AND span = OLD.failed_at / 65536;
    RETURN NULL;
END $$;
CREATE TRIGGER wharfage_letter_removed AFTER DELETE ON wharfage_letters
FOR EACH ROW EXECUTE FUNCTION wharfage_letter_removed();

-- Without the extension, or the right to add it, a search reads every letter.
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    EXECUTE format(
        'CREATE INDEX wharfage_letters_by_text ON wharfage_letters USING gin (search %s.gin_trgm_ops)',
        (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm')
    );
EXCEPTION WHEN OTHERS THEN NULL;
END $$;
