"""The half of the scipy backend that takes sparse arguments."""

from opcheck.conformance.backends.scipy import SciPy


class SciPySparse(SciPy):
    operators = {}  # noqa: RUF012


BACKEND = SciPySparse()
