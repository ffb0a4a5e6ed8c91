ALTER TABLE runs ADD COLUMN wake TEXT;
-- The heartbeat: every run that was launched.
CREATE INDEX launches ON runs (job, started_at) WHERE outcome NOT IN ('skipped', 'over_budget');

CREATE TABLE jobs (
    name        TEXT PRIMARY KEY,
    -- Since when it is known to have been in config.toml.
    declared_at INTEGER,
    muted_until INTEGER,
    -- What people have been told, and the time of the facts that it rests on.
    alerts      TEXT,
    alerts_at   INTEGER
) STRICT;

-- Messages that a channel has not taken yet.
CREATE TABLE outbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    channel   TEXT NOT NULL,
    message   TEXT NOT NULL,
    queued_at INTEGER NOT NULL
) STRICT;

-- Services that have asked to be left alone. The key is a hash, since an address can be a secret.
CREATE TABLE holds (
    key   TEXT PRIMARY KEY,
    until INTEGER NOT NULL,
    cause TEXT NOT NULL
) STRICT;
