"""The cases of a formula."""
