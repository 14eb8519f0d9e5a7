"""Bounds for a function that can only be run: from disturbed inputs, and from differences."""
