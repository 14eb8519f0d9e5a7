"""NumPy arrays, and for each operator a model of one node that ONNX Runtime runs."""

import inspect
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime

from opcheck.conformance.backends.onnxruntime.operators import LIMITS, OPERATORS
from opcheck.conformance.backends.scipy.dense import SciPy
from opcheck.conformance.model import Call, Cell, Skip, message_of


def node(kind: str, *arrays: Any, outputs: int = 1, **attributes: Any) -> Any:
    make, names = onnx.helper, ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    feed = {n: np.array(x, order="C") for n, x in zip(names, arrays, strict=True) if n}
    types = {n: make.np_dtype_to_tensor_dtype(x.dtype) for n, x in feed.items()}
    inputs = [make.make_tensor_value_info(n, types[n], x.shape) for n, x in feed.items()]
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    only = make.make_node(kind, names, [y.name for y in results], **attributes)
    graph = make.make_graph([only], kind, inputs, results)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    cpu = ["CPUExecutionProvider"]
    found = onnxruntime.InferenceSession(model.SerializeToString(), options, cpu).run(None, feed)
    return found[0] if outputs == 1 else tuple(found)


class OnnxRuntime(SciPy):
    imports = "\n".join(
        [
            *("from typing import Any", "import numpy as np", "import onnx", "import onnxruntime"),
            inspect.getsource(node),
        ]
    )
    operators = OPERATORS
    limits = LIMITS
    has_strides = False  # It is given packed copies.

    def version(self) -> str:
        return f"onnxruntime {onnxruntime.__version__}"

    def environment(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__}

    def skip(self, cell: Cell) -> Skip | None:
        if cell.device != "cpu":
            return Skip("unsupported", "only ONNX Runtime's CPU provider is judged")
        if cell.mode != "eager":
            return Skip("unsupported", "ONNX Runtime always runs a graph, which counts as eager")
        return Skip("unsupported", "ONNX Runtime has no gradients") if cell.has_backward else None

    def declines(self, call: Call) -> str | None:
        is_foreign = call.impl is None and call.dtype in ("bfloat16", "complex64", "complex128")
        return f"ONNX Runtime takes no NumPy array of {call.dtype}" if is_foreign else None

    def promoted(self, arrays: Any) -> str:
        return ""  # ONNX has no mixed dtypes.

    def is_missing_feature(self, error: BaseException) -> bool:
        lacks = re.search(r"NOT_IMPLEMENTED|Type Error: Type .* is invalid", message_of(error))
        return bool(lacks) or super().is_missing_feature(error)


BACKEND = OnnxRuntime()
