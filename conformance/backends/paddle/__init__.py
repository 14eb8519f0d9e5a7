"""The Paddle backend."""
