"""Errors that are measured over several disturbed runs. Only `joint` needs no torch."""
