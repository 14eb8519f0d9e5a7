"""What an opaque function takes: which values, shapes and parameters."""
