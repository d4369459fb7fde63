"""The HTTP door: a proxy that applies the engine to whatever passes through."""
