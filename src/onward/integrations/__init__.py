"""Doors from other libraries into the engine."""
