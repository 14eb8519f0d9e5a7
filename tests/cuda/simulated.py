"""The native functions, with CPU tensors sent down the CUDA path and onto the simulated grid.

A test aid, to be judged as an `--impl` on the CPU: it never counts as a pass on `cuda`.
"""

import contextlib
import importlib.util
import os

from opcheck import kernels_native
from opcheck.kernels_native.common import cuda, cuda_launch, torch_library

_spec = importlib.util.spec_from_file_location(
    "_simulated_cuda", os.environ["OPCHECK_SIMULATED_CUDA"]
)
_module = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_module)
_define_operator = torch_library.define_operator
assert not torch_library._library._op_defs, "the operators already have their CPU kernels"


def _define_simulated(schema, *, cpu, **options):
    return _define_operator(schema, cpu=options["cuda"], **options)


torch_library.define_operator = _define_simulated
cuda.kernels = lambda: _module
cuda_launch._selected = lambda device: contextlib.nullcontext((0, 0))


def __getattr__(name):
    return getattr(kernels_native, name)
