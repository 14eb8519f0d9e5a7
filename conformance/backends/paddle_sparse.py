"""The half of the paddle backend that takes sparse arguments."""

from opcheck.conformance.backends.paddle import Paddle


class PaddleSparse(Paddle):
    operators = {}  # noqa: RUF012


BACKEND = PaddleSparse()
