"""Sets the head of a kernel beside its base, for its numbers and its speed."""
