"""The parts of torch's sparse tensors, for the CPU and for CUDA."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opcheck.kernels_native.sparse.cpu import result_shape


def index_tensors(x: Tensor) -> tuple[Tensor, ...]:
    if x.layout == torch.sparse_coo:
        return (x._indices(),)
    if x.layout == torch.sparse_csr:
        return x.crow_indices(), x.col_indices()
    return x.ccol_indices(), x.row_indices()


def stored_values(x: Tensor) -> Tensor:
    return x._values() if x.layout == torch.sparse_coo else x.detach().values()


def on_pattern_of(x: Tensor, values: Tensor) -> Tensor:
    """A tensor with a copy of the indices of x: an operator's output may not alias its input."""
    indices = [index.clone() for index in index_tensors(x)]
    if x.layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(
            *indices, values, x.shape, is_coalesced=x.is_coalesced(), check_invariants=False
        )
    return torch.sparse_compressed_tensor(
        *indices, values, x.shape, layout=x.layout, device=x.device, check_invariants=False
    )


def checked_keepdim(kind: str, cotangent: Tensor, x: Tensor, axes: Sequence[int]) -> bool:
    """Whether the reduction kept its axes. Refuses a cotangent that fits neither result."""
    keepdim: bool = cotangent.ndim == x.ndim
    if cotangent.shape != result_shape(x.shape, axes, keepdim):
        raise ValueError(f"sparse_{kind}: the cotangent does not have the shape of the result")
    return keepdim
