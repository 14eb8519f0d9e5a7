"""The half of the torch backend that takes sparse arguments."""

from opcheck.conformance.backends.torch import Torch


class TorchSparse(Torch):
    operators = {}  # noqa: RUF012


BACKEND = TorchSparse()
