"""Tells the author of an API design document what reviewers would ask for."""
