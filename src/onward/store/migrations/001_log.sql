CREATE TABLE sessions (
    -- Never reused, so that a process still holding a deleted session cannot write into another.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    -- The first message, model, instructions and tools of the main line, for use between requests.
    main_line BLOB,
    -- The figures that `onward sessions` lists, so that it need not read any log.
    listing BLOB,
    updated_at REAL,
    forked_from INTEGER,
    -- In the gateway: salted hashes of the credential and the end user, and the key by which they know the session.
    credential BLOB,
    end_user BLOB,
    name TEXT,
    last_reply BLOB,
    UNIQUE (credential, end_user, name)
);

CREATE INDEX sessions_by_last_reply ON sessions (last_reply);

CREATE TABLE entries (
    session INTEGER NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    id INTEGER NOT NULL,
    type TEXT NOT NULL,
    entry BLOB NOT NULL,
    -- A message as it was received. Null for other entries.
    payload BLOB,
    PRIMARY KEY (session, id)
);

-- Digests of each reply that the gateway relayed, of the message before it and of its conversation's opening.
CREATE TABLE replies (
    reply BLOB NOT NULL,
    opening BLOB NOT NULL,
    question BLOB NOT NULL,
    session INTEGER NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    PRIMARY KEY (reply, opening, question, session)
) WITHOUT ROWID;

CREATE INDEX replies_by_question ON replies (reply, question);

CREATE TABLE secrets (salt BLOB NOT NULL);

INSERT INTO secrets VALUES (randomblob(32));

CREATE TRIGGER entries_are_append_only BEFORE UPDATE ON entries
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;
