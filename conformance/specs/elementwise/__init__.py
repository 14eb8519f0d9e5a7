"""Elementwise operators: from a function in mpmath to a whole spec. `builder` is the way in."""
