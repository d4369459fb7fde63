"""The ways in which a model can be asked for a summary."""
