"""Records the calls of a module's layers, and makes one again. Formula and kernel use the same."""
