"""NumPy arrays, and SciPy's functions on them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from opcheck.conformance.backends.base import Backend, wrong_type
from opcheck.conformance.backends.scipy.operators import LIMITS, OPERATORS
from opcheck.conformance.backends.settings import Setting
from opcheck.conformance.model import Cell, Layout, Skip
from opcheck.conformance.model.arrays import layouts, literals
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Value

_GLOBAL_STATE = {"NumPy's error handling": Setting(np.geterr, lambda old: np.seterr(**old))}


class SciPy(Backend):
    imports = "import numpy as np\nimport scipy"
    blank_source = "np.empty({}, x.dtype)"
    operators = OPERATORS
    limits = LIMITS
    has_strides = shares_buffers = True
    global_state = _GLOBAL_STATE

    def version(self) -> str:
        return f"scipy {scipy.__version__}"

    def environment(self) -> dict[str, str]:
        return {"scipy": scipy.__version__}

    def skip(self, cell: Cell) -> Skip | None:
        if cell.device != "cpu":
            return Skip("unsupported", "NumPy arrays live on the CPU")
        if cell.mode != "eager":
            return Skip("unsupported", "NumPy has no static graphs")
        if cell.has_backward:
            return Skip("unsupported", "NumPy has no gradients")
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        return self.laid_out(value, layout, device, np.asarray)

    def view_of(self, placement: layouts.Placement, device: str) -> tuple[Any, Callable[[], Array]]:
        return placement.entries(placement.memory), lambda: placement.memory

    def footprint(self, array: Any) -> Array | None:
        return array if isinstance(array, np.ndarray) else None

    def refill(self, array: Any, value: Array, device: str) -> None:
        array[...] = value

    def promoted(self, arrays: Sequence[Any]) -> str:
        return str(sum(arrays[1:], arrays[0]).dtype.name)

    def to_value(self, array: Any, device: str) -> Value:
        # NumPy's own functions give a scalar for rank 0.
        if not isinstance(array, np.ndarray | np.generic) or array.dtype == object:
            raise wrong_type(array, "a NumPy array")
        return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        return self.laid_out_source(value, layout, device, _source)

    def view_source(self, buffer: str, placement: layouts.Placement) -> str:
        size = placement.dtype.itemsize
        strides = tuple(size * stride for stride in placement.strides)
        form = f"{placement.shape}, b.dtype, b.view(np.uint8), {size * placement.offset}, {strides}"
        return f"(lambda b: np.ndarray({form}))({buffer})"

    def storage_source(self, name: str) -> str:
        return f"{name}.base.view({name}.dtype)[: 2 * {name}.size + 64]"


def _source(array: Array) -> str:
    is_bfloat16 = array.dtype.name == "bfloat16"
    return literals.to_source(array) + '.astype(__import__("ml_dtypes").bfloat16)' * is_bfloat16


BACKEND = SciPy()
