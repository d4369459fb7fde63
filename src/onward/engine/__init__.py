"""Sessions, the compaction pipeline and its background work."""
