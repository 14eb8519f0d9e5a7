"""Tries a unary elementwise operator on every input, or in float64 searches for its worst."""
