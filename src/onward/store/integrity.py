"""Asking SQLite whether the database is sound."""

from onward.store.sqlite import Store


def first_damage(store: Store) -> str | None:
    with store.connection() as db:
        (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            return " ".join(verdict.split())
        orphan = db.execute("PRAGMA foreign_key_check").fetchone()
    return f"the table {orphan[0]} has rows that belong to no session" if orphan else None
