-- What pairs a start ping with its finish, if the sender gave one.
ALTER TABLE runs ADD COLUMN ping_id TEXT;
CREATE INDEX open_pings ON runs (job) WHERE outcome = 'open' AND trigger = 'ping';
