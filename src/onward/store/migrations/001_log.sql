CREATE TABLE sessions (
    -- Never reused, so that a process still holding a deleted session cannot write into another.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    -- The first message, model, instructions and tools of the main line, for use between requests.
    main_line BLOB
);

CREATE TABLE entries (
    session INTEGER NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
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
