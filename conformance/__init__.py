"""Judges implementations of tensor operators against exact mathematics."""
