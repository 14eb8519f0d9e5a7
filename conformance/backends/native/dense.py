"""opcheck's own kernels. They take NumPy arrays and torch tensors, and are judged on both."""

from importlib import metadata

from opcheck.conformance import backends
from opcheck.conformance.backends.base import Backend
from opcheck.conformance.model import Call, Cell, Skip

try:
    from opcheck.kernels_native import _native
    from opcheck.kernels_native.common import cuda
except ImportError as error:  # An install without a compiler says so here.
    _NOT_BUILT = str(error)
else:
    _NOT_BUILT = ""

_DENSE = ("ormqr", "eigh", "eigvalsh", "i0", "i0e", "i1", "i1e")


def _needs_torch(cell: Cell) -> bool:
    return cell.device != "cpu" or cell.mode != "eager" or cell.has_backward


class Native(Backend):
    imports = "from opcheck import kernels_native"
    operators = {op: f"kernels_native.{op}" for op in _DENSE}  # noqa: RUF012
    has_strides = shares_buffers = True

    def version(self) -> str:
        return f"opcheck {metadata.version('opcheck')}"

    def environment(self) -> dict[str, str]:
        return {} if _NOT_BUILT else {"instruction set": _native.active_isa()}

    def static_method(self, level: str) -> str:
        return backends.load("torch").static_method(level) if backends.is_installed("torch") else ""

    def skip(self, cell: Cell) -> Skip | None:
        if _NOT_BUILT:
            return Skip("unavailable", _NOT_BUILT)
        if not _needs_torch(cell):
            return None
        if cell.device == "cuda" and (reason := cuda.unavailable_reason()):
            return Skip("unavailable", reason)
        if not backends.is_installed("torch"):
            return Skip("unavailable", backends.not_installed("torch"))
        return backends.load("torch").skip(cell)

    def array_backend(self, call: Call) -> Backend:
        return backends.load("torch" if _needs_torch(call.cell) else "scipy", sparse=call.is_sparse)


BACKEND = Native()
