"""opcheck's own kernels. They take NumPy arrays and torch tensors, and are judged on both."""

from importlib import metadata

from opcheck.conformance import backends
from opcheck.conformance.backends.base import Backend
from opcheck.conformance.calls import Call, Cell, Obstacle
from opcheck.kernels_native import _cuda, _native

_DENSE = ("ormqr", "eigh", "eigvalsh", "i0", "i0e", "i1", "i1e")


def _needs_torch(cell: Cell) -> bool:
    return cell.device != "cpu" or cell.mode != "eager" or cell.check == "grad"


class Native(Backend):
    imports = "from opcheck import kernels_native"
    operators = {op: f"kernels_native.{op}" for op in _DENSE}  # noqa: RUF012

    def version(self) -> str:
        return f"opcheck {metadata.version('opcheck')}"

    def environment(self) -> dict[str, str]:
        return {"instruction set": _native.active_isa()}

    def static_method(self, level: str) -> str:
        return backends.load("torch").static_method(level) if backends.is_installed("torch") else ""

    def obstacle(self, cell: Cell) -> Obstacle | None:
        if not _needs_torch(cell):
            return None
        if cell.device == "cuda" and (reason := _cuda.unavailable_reason()):
            return Obstacle("unavailable", reason)
        if not backends.is_installed("torch"):
            return Obstacle("unavailable", backends.not_installed("torch"))
        return backends.load("torch").obstacle(cell)

    def carrier(self, call: Call) -> Backend:
        return backends.load("torch" if _needs_torch(call.cell) else "scipy", sparse=call.is_sparse)


BACKEND = Native()
