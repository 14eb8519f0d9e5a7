"""C++ kernels for NumPy arrays, SciPy sparse arrays and torch tensors."""

from opcheck.kernels_native._bessel import *  # noqa: F403
from opcheck.kernels_native._eigh import *  # noqa: F403
from opcheck.kernels_native._ormqr import *  # noqa: F403
from opcheck.kernels_native._sparse import *  # noqa: F403
from opcheck.kernels_native._threads import *  # noqa: F403
