"""Imported before workers are forked, so that each one that replaces a crashed one starts at once.

On its first graph Paddle lists the functions of NumPy and the standard library, which is slow.
"""

from paddle.jit.dy2static.convert_call_func import is_unsupported

is_unsupported(len)
