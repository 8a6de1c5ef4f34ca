CREATE TRIGGER wharfage_letter_added AFTER INSERT ON wharfage_letters BEGIN
    INSERT INTO wharfage_groups
    VALUES (NEW.queue, NEW.failure_group, NEW.task_type, NEW.partner, NEW.plugin, NEW.category, NEW.code, 1)
    ON CONFLICT (queue, failure_group) DO UPDATE SET letters = wharfage_groups.letters + 1;
    INSERT INTO wharfage_spans VALUES (NEW.queue, 256, NEW.failed_at / 256, 1)
    ON CONFLICT (queue, width, span) DO UPDATE SET letters = wharfage_spans.letters + 1;
    INSERT INTO wharfage_spans VALUES (NEW.queue, 65536, NEW.failed_at / 65536, 1)
    ON CONFLICT (queue, width, span) DO UPDATE SET letters = wharfage_spans.letters + 1;
END;

-- Which letters have which runs of three characters, for those up to `last_row`. It only narrows a search.
CREATE VIRTUAL TABLE wharfage_search USING fts5 (
    search, content = '', contentless_delete = 1, detail = none, tokenize = 'trigram case_sensitive 1'
);
-- A search skips whole pages of the runs that most letters have, so small pages keep it quick.
INSERT INTO wharfage_search (wharfage_search, rank) VALUES ('pgsz', 128);
-- By default the index is rewritten whenever a tenth of it is deleted, which is most of the cost of emptying a deep queue.
INSERT INTO wharfage_search (wharfage_search, rank) VALUES ('deletemerge', 60);
CREATE TABLE wharfage_indexed (last_row BIGINT NOT NULL);
INSERT INTO wharfage_indexed VALUES (0);

CREATE TRIGGER wharfage_letter_removed AFTER DELETE ON wharfage_letters BEGIN
    UPDATE wharfage_groups SET letters = letters - 1 WHERE queue = OLD.queue AND failure_group = OLD.failure_group;
    DELETE FROM wharfage_groups WHERE letters = 0 AND queue = OLD.queue AND failure_group = OLD.failure_group;
    UPDATE wharfage_spans SET letters = letters - 1 WHERE queue = OLD.queue AND width = 256 AND span = OLD.failed_at / 256;
    DELETE FROM wharfage_spans WHERE letters = 0 AND queue = OLD.queue AND width = 256 AND span = OLD.failed_at / 256;
    UPDATE wharfage_spans SET letters = letters - 1 WHERE queue = OLD.queue AND width = 65536 AND span = OLD.failed_at / 65536;
    DELETE FROM wharfage_spans WHERE letters = 0 AND queue = OLD.queue AND width = 65536 AND span = OLD.failed_at / 65536;
    DELETE FROM wharfage_search WHERE rowid = OLD.rowid;
    -- The next letter's row follows the last that is left.
    UPDATE wharfage_indexed SET last_row = MIN(last_row, (SELECT COALESCE(MAX(rowid), 0) FROM wharfage_letters));
END;
