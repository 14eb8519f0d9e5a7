"""Reads what changed in a Paddle checkout: its C++, its YAML and its Python."""
