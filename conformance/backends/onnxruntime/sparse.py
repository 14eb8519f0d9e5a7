"""ONNX has no operator on sparse arrays."""

from opcheck.conformance.backends.onnxruntime.dense import OnnxRuntime
from opcheck.conformance.model import Cell, Skip


class NoSparseArrays(OnnxRuntime):
    def skip(self, cell: Cell) -> Skip:
        return Skip("unsupported", "ONNX has no operator on sparse arrays")


BACKEND = NoSparseArrays()
