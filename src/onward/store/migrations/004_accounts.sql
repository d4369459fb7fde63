-- A session's `credential` now names its account, by the digest of the account's first credential. Each row here gives
-- another way into an account: the digest of a later credential, or of a client's own id for the account.
-- `since` is when a credential that joined by proof began its first session.
CREATE TABLE accounts (alias BLOB PRIMARY KEY, account BLOB NOT NULL, since REAL) WITHOUT ROWID;
CREATE INDEX accounts_by_account ON accounts (account);

-- The program that the session serves, if the settings or the workspace depend on that.
ALTER TABLE sessions ADD COLUMN program TEXT NOT NULL DEFAULT '';
-- How often it has been continued without proof, and so perhaps by someone else. Each time ends its agent handles.
ALTER TABLE sessions ADD COLUMN claims INTEGER NOT NULL DEFAULT 0;
-- Whether such a request is under way.
ALTER TABLE sessions ADD COLUMN is_claimed INTEGER NOT NULL DEFAULT 0;
-- When its last request ended. Background work moves `updated_at` too.
ALTER TABLE sessions ADD COLUMN answered_at REAL;
CREATE INDEX sessions_by_person ON sessions (credential, end_user, updated_at);

-- A copy stands for a reply that was relayed in another session, from which this one took it over.
ALTER TABLE replies ADD COLUMN is_copy INTEGER NOT NULL DEFAULT 0;

-- An imported session is found by its replies, as any other is.
INSERT OR IGNORE INTO replies
SELECT substr(last_reply, 1, 16), substr(last_reply, 17, 16), substr(last_reply, 33, 16), id, 1
FROM sessions WHERE length(credential) = 0 AND last_reply IS NOT NULL;
