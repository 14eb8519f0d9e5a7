"""NumPy arrays, and SciPy's functions on them."""

from typing import Any

import numpy as np
import scipy

from opcheck.conformance import layouts, literals
from opcheck.conformance.backends.base import Backend, wrong_type
from opcheck.conformance.backends.scipy_operators import LIMITS, OPERATORS
from opcheck.conformance.calls import Cell, Obstacle
from opcheck.conformance.layouts import Layout
from opcheck.conformance.sparse import Value


class SciPy(Backend):
    imports = "import numpy as np\nimport scipy"
    operators = OPERATORS
    limits = LIMITS

    def version(self) -> str:
        return f"scipy {scipy.__version__}"

    def environment(self) -> dict[str, str]:
        return {"scipy": scipy.__version__}

    def obstacle(self, cell: Cell) -> Obstacle | None:
        if cell.device != "cpu":
            return Obstacle("unsupported", "NumPy arrays live on the CPU")
        if cell.mode != "eager":
            return Obstacle("unsupported", "NumPy has no static graphs")
        if cell.check == "grad":
            return Obstacle("unsupported", "NumPy has no gradients")
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        return layouts.view(layouts.buffer(value, layout), layout)

    def to_value(self, array: Any, device: str) -> Value:
        # NumPy's own functions give a scalar for rank 0.
        if not isinstance(array, np.ndarray | np.generic) or array.dtype == object:
            raise wrong_type(array, "a NumPy array")
        return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        source = literals.to_source(layouts.buffer(value, layout))
        if value.dtype.name == "bfloat16":
            source += '.astype(__import__("ml_dtypes").bfloat16)'
        return source + layouts.view_source(layout)


BACKEND = SciPy()
