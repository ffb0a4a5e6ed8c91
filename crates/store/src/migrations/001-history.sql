-- Times are Unix milliseconds. NULL means not measured.
CREATE TABLE runs (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    job           TEXT NOT NULL,
    trigger       TEXT NOT NULL,
    round         INTEGER,
    started_at    INTEGER NOT NULL,
    ended_at      INTEGER,
    outcome       TEXT NOT NULL,
    exit_code     INTEGER,
    refusal       TEXT,
    cost_usd      REAL,
    cost_source   TEXT,
    turns         INTEGER,
    tokens        TEXT,
    progress      TEXT NOT NULL,
    steps         TEXT NOT NULL,
    summary       TEXT,
    transcript    BLOB,
    -- The lock that its supervisor holds. An open run whose lock is free is lost.
    lock          TEXT
) STRICT;
CREATE INDEX runs_by_job ON runs (job, started_at);
CREATE INDEX open_runs ON runs (lock) WHERE outcome = 'open';
CREATE INDEX kept_transcripts ON runs (ended_at) WHERE transcript IS NOT NULL;

CREATE TABLE loops (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    work_tree  BLOB NOT NULL,
    -- Tells loops in one work tree apart: the bundle, or the goal and its check.
    key        TEXT NOT NULL,
    job        TEXT NOT NULL,
    status     TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    state      TEXT NOT NULL
) STRICT;
CREATE INDEX loops_by_work_tree ON loops (work_tree, updated_at);

CREATE TABLE parked_accounts (
    account TEXT PRIMARY KEY,
    until   INTEGER NOT NULL,
    stated  INTEGER NOT NULL
) STRICT;
