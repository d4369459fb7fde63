"""One session's decisions. It sees no HTTP request or stream. Start with `engine.py`."""
