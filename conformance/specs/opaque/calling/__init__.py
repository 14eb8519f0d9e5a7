"""One call of an opaque function: its arguments, its arrays, and what comes of it."""
