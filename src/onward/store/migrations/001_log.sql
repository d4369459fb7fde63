CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    -- The latest model, instructions and tools, so that a session can be measured between requests.
    envelope BLOB
);

CREATE TABLE entries (
    session INTEGER NOT NULL REFERENCES sessions (id),
    id INTEGER NOT NULL,
    entry BLOB NOT NULL,
    -- A message as it was received. Null for other entries.
    payload BLOB,
    PRIMARY KEY (session, id)
);

CREATE TRIGGER entries_are_append_only BEFORE UPDATE ON entries
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;
