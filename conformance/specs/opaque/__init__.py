"""Specs whose reference can only be run: NumPy, SciPy or Paddle code, or a framework's function."""
