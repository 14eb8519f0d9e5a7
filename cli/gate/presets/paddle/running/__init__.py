"""Runs the head's Paddle beside the base's."""
