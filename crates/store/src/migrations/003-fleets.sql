CREATE TABLE fleets (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    repository BLOB NOT NULL,
    name       TEXT NOT NULL,
    status     TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    state      TEXT NOT NULL,
    UNIQUE (repository, name)
) STRICT;

CREATE TABLE fleet_tasks (
    id       INTEGER PRIMARY KEY,
    fleet_id INTEGER NOT NULL REFERENCES fleets (id) ON DELETE CASCADE,
    task     TEXT NOT NULL,
    state    TEXT NOT NULL,
    UNIQUE (fleet_id, task)
) STRICT;

CREATE TABLE fleet_events (
    id       INTEGER PRIMARY KEY,
    fleet_id INTEGER NOT NULL REFERENCES fleets (id) ON DELETE CASCADE,
    at       INTEGER NOT NULL,
    task     TEXT,
    kind     TEXT NOT NULL,
    text     TEXT NOT NULL
) STRICT;
CREATE INDEX fleet_events_by_fleet ON fleet_events (fleet_id, id);
