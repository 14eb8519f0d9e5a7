"""The half of the native backend that takes sparse arguments."""

from opcheck.conformance import backends
from opcheck.conformance.backends.base import Backend
from opcheck.conformance.backends.native.dense import Native
from opcheck.conformance.model import Call

_OPERATORS = ("sparse_isnan", "sparse_sum", "sparse_any", "sparse_max", "sparse_min")


class NativeSparse(Native):
    operators = {op: f"kernels_native.{op}" for op in _OPERATORS}  # noqa: RUF012

    def static_method(self, level: str) -> str:
        if not backends.is_installed("torch"):
            return ""
        return backends.load("torch", sparse=True).static_method(level)

    def array_backend(self, call: Call) -> Backend:
        """SciPy's arrays where they will do; else torch's, which have every dtype and rank."""
        scipy = backends.load("scipy", sparse=True)
        fits_scipy = super().array_backend(call) is scipy and not scipy.declines(call)
        if fits_scipy or not backends.is_installed("torch"):
            return scipy
        from opcheck.conformance.backends.torch.sparse import UNCHECKED

        return UNCHECKED


BACKEND = NativeSparse()
