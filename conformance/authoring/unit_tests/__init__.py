"""Unit tests in the form that Paddle's CI wants: they import neither torch nor opcheck."""
