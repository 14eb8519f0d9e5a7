"""What a formula needs that makes or takes codes: float8, short integers, or several in a byte."""
