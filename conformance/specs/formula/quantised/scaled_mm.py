"""`torch._scaled_mm` in plain steps. On the CPU torch's own takes no scales for blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.model.arrays.tensors import is_float4, is_narrow

_BLOCK = 128
_TILE_ROWS, _TILE_COLUMNS = 128, 4


def _numbers(x: Tensor) -> Tensor:
    """Of a matrix whose last axis is the one that is summed."""
    if not is_float4(x):
        return x.float()
    packed = x.view(torch.uint8)
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()
    # One bit of sign, two of exponent and one of fraction.
    sizes = [code / 2 if code < 2 else (2 + code % 2) * 2.0 ** (code // 2 - 2) for code in range(8)]
    return torch.tensor([*sizes, *(-size for size in sizes)], device=x.device)[codes]


def _count(length: int, block: int) -> int:
    return -(-length // block)


def _spread(scale: Tensor, rows: int, depth: int, *, is_swizzled: bool) -> Tensor:
    """A scale for each entry of a matrix, or one that broadcasts to that."""
    if is_narrow(scale.dtype):
        block = 32 if scale.dtype == torch.float8_e8m0fnu else 16
        columns = _count(depth, block)
        if is_swizzled:  # Tiles of 128 × 4, in which rows that are 32 apart lie side by side.
            down, across = _count(rows, _TILE_ROWS), _count(columns, _TILE_COLUMNS)
            tiles = scale.float().reshape(down, across, 32, 4, _TILE_COLUMNS).permute(0, 3, 2, 1, 4)
            scale = tiles.reshape(down * _TILE_ROWS, across * _TILE_COLUMNS)[:rows, :columns]
        return scale.float().reshape(rows, columns).repeat_interleave(block, 1)[:, :depth]
    if scale.numel() == 1:
        return scale.reshape(())
    if scale.shape == (rows, 1):
        return scale
    if scale.shape == (_count(rows, _BLOCK), _count(depth, _BLOCK)):
        scale = scale.repeat_interleave(_BLOCK, 0)[:rows]
    if scale.shape != (rows, _count(depth, _BLOCK)):
        raise RuntimeError(
            f"_scaled_mm: a scale of shape {tuple(scale.shape)} is not for the whole, the rows or"
            f" the blocks of {rows} × {depth} entries"
        )
    return scale.repeat_interleave(_BLOCK, 1)[:, :depth]


def _product(
    factors: Sequence[tuple[Tensor, Sequence[Tensor], bool]], bias: Tensor | None, dtype: Any
) -> Tensor:
    scaled = []
    for x, scales, is_swizzled in factors:
        x = _numbers(x)
        for scale in scales:
            x = x * _spread(scale, *x.shape, is_swizzled=is_swizzled)
        scaled.append(x)
    product = torch.mm(scaled[0], scaled[1].T)
    return (product if bias is None else product + bias.reshape(product.shape[1])).to(dtype)


def _of_columns(scale: Tensor) -> Tensor:
    return scale.T if scale.ndim == 2 and not is_narrow(scale.dtype) else scale


def _scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Tensor:
    dtype = out_dtype or input.dtype
    is_by_row = (scale_a.shape, scale_b.shape) == ((len(input), 1), (1, mat2.shape[1]))
    for scale in (scale_a, scale_b) if is_by_row and scale_a.numel() * scale_b.numel() > 1 else ():
        if not scale.is_contiguous() or scale.stride(1) != 1:
            raise RuntimeError("_scaled_mm: the scales of rows and columns must be contiguous")
    if scale_result is not None and is_narrow(dtype):
        raise NoBound("torch's devices differ on scale_result. Scale a wider result in its place")
    return _product([(input, [scale_a], True), (mat2.T, [_of_columns(scale_b)], True)], bias, dtype)


def _scaled_mm_v2(
    input: Tensor,
    mat2: Tensor,
    scale_a: Sequence[Tensor],
    recipe_a: Any,
    swizzle_a: Sequence[int],
    scale_b: Sequence[Tensor],
    recipe_b: Any,
    swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: Any,
    *_: Any,
    **__: Any,
) -> Tensor:
    """What `F.scaled_mm` calls."""
    right = mat2.T, list(map(_of_columns, scale_b)), any(swizzle_b)
    return _product([(input, scale_a, any(swizzle_a)), right], bias, out_dtype or input.dtype)


IN_PLAIN_STEPS: dict[str, Callable[..., Tensor]] = {
    "_scaled_mm": _scaled_mm,
    "_scaled_mm_v2": _scaled_mm_v2,
}
