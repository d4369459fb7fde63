"""Playing a transcript through the engine against a simulated provider, with no key and no network."""
