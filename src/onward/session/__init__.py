"""The ways to use an engine: `Session`, the pool of open sessions, and relaying an HTTP request."""
