"""A spec's cases and their references, apart from any kernel."""
