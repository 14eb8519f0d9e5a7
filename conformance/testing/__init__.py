"""Conformance in pytest. Every pytest run loads this package, so it imports nothing."""
