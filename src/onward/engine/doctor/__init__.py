"""Checks of an installation. Each finding that is not in order says how to fix it."""
