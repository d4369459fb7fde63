CREATE TABLE accounts (alias bytea PRIMARY KEY, account bytea NOT NULL, since double precision);
CREATE INDEX accounts_by_account ON accounts (account);

ALTER TABLE sessions ADD COLUMN program text NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN claims integer NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN is_claimed integer NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN answered_at double precision;
CREATE INDEX sessions_by_person ON sessions (credential, end_user, updated_at);

ALTER TABLE replies ADD COLUMN is_copy integer NOT NULL DEFAULT 0;

INSERT INTO replies
SELECT substr(last_reply, 1, 16), substr(last_reply, 17, 16), substr(last_reply, 33, 16), id, 1
FROM sessions WHERE length(credential) = 0 AND last_reply IS NOT NULL ON CONFLICT DO NOTHING;
