"""Operators that select or search, whose results are exact."""
