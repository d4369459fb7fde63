"""Work on files and stored sessions, with no client waiting."""
