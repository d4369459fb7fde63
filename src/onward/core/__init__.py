"""The log, the view and every decision about them. No I/O, clock or environment."""
