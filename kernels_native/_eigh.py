"""The eigh operators."""
