"""The half of the native backend that takes sparse arguments."""

from opcheck.conformance.backends.native import Native


class NativeSparse(Native):
    operators = {}  # noqa: RUF012


BACKEND = NativeSparse()
