"""Operators on sparse arrays."""
