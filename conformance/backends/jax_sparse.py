"""The half of the jax backend that takes sparse arguments."""

from opcheck.conformance.backends.jax import Jax


class JaxSparse(Jax):
    operators = {}  # noqa: RUF012


BACKEND = JaxSparse()
