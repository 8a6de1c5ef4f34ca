CREATE TABLE invoices (
    id TEXT PRIMARY KEY,
    currency TEXT NOT NULL,
    cents BIGINT NOT NULL CHECK (cents > 0),
    euro_cents BIGINT NOT NULL,
    booked_at TIMESTAMPTZ NOT NULL
);
