"""Finding, in the message tree, the history that a client presents."""
