"""A session's log, and where a request stands in it."""
