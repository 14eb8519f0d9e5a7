"""Small kernels, each with the result that Triton's compiler should give.

test_triton.py runs each `check_` function in the interpreter, and scripts/gpu-check on a GPU.
"""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

nan = math.nan
if triton.runtime.driver.active.get_active_torch_device().type == "cuda":
    torch.set_default_device("cuda")
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))


@triton.jit
def apply(x_ptr, y_ptr, flag, FUNCTION: tl.constexpr, N: tl.constexpr):
    lanes = tl.arange(0, N)
    tl.store(y_ptr + lanes, FUNCTION(tl.load(x_ptr + lanes), flag))


def gives(values, dtype, expected, flag=0):
    def decorate(function):
        def check():
            x = torch.tensor(values, dtype=dtype)
            y = torch.empty_like(x)
            apply[(1,)](x, y, flag, triton.jit(function), len(values))
            torch.testing.assert_close(y.tolist(), expected, rtol=0, atol=0, equal_nan=True)

        return check

    return decorate


@gives([3, -1], torch.bfloat16, [1.5, -0.5])
def check_bfloat16_times_a_constant(x, flag):
    return x * 0.5


@gives([nan, 2], torch.float32, [1.0, 1.0])
def check_a_nan_loses_a_maximum(x, flag):
    return tl.minimum(tl.maximum(x, 1.0), 1.0)


@gives([nan, 5], torch.float32, [-1.0, 1.0])
def check_a_nan_is_clamped(x, flag):
    return tl.clamp(x, -1.0, 1.0)


@gives([1 + 2**-12] * 2, torch.float32, [2**-11 + 2**-24] * 2)
def check_fma_rounds_once(x, flag):
    return tl.fma(x, x, -1.0)


@gives([1, 254], torch.uint8, [254, 1])
def check_an_unsigned_integer_is_inverted(x, flag):
    return ~x


@gives([-1, 2**16], torch.int32, [-2, 1])
def check_umulhi_reads_bits(x, flag):
    return tl.umulhi(x, x)


@gives([1, 2], torch.int32, [0, 1])
def check_one_bit_sums_wrap(x, flag):
    return (x > 0) + (x < 2)


@gives([1, 2], torch.int32, [-1, -2], flag=True)
def check_a_bool_argument(x, flag):
    return tl.where(flag & (x > 0), -x, x)


@gives([0, 3, 4, 3], torch.int32, [1, 0, 0, 2])
def check_a_histogram_drops_what_has_no_bin(x, flag):
    return tl.histogram(x, 4)


@gives([1, 2], torch.int32, [4, 5], flag=3)
def check_loops_up_to_an_argument(x, flag):
    for _ in tl.range(flag):
        x += 1
    return x


@gives([1, 2, 3, 4], torch.float32, [10.0, 9.0, 7.0, 4.0])
def check_a_reversed_scan(x, flag):
    return tl.cumsum(x, 0, reverse=True)


@triton.jit
def best_columns(x_ptr, y_ptr, rows, IS_LEAST: tl.constexpr):
    row = tl.arange(0, 4)
    x = tl.load(x_ptr + row[:, None] * 2 + tl.arange(0, 2), row[:, None] < rows, 0.0)
    shares = x / tl.sum(x, 1, keep_dims=True)  # 0 / 0 in the rows that are masked.
    best = tl.argmin(shares, 1) if IS_LEAST else tl.argmax(shares, 1, tie_break_left=False)
    tl.store(y_ptr + row, best, row < rows)


def check_a_masked_row_of_nan_has_an_argmax():
    x, y = torch.tensor([[1.0, 2], [4, 3]]), torch.empty(2, dtype=torch.int32)
    for is_least, expected in ((False, [1, 0]), (True, [0, 1])):
        best_columns[(1,)](x, y, 2, is_least)
        assert y.tolist() == expected


@triton.jit
def square(x_ptr, y_ptr, N: tl.constexpr, PRECISION: tl.constexpr):
    places = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    x = tl.load(x_ptr + places)
    tl.store(y_ptr + places, tl.dot(x, x, input_precision=PRECISION))


def squared(entry, precision, order=16, dtype=torch.float32):
    y = torch.empty(order, order)
    square[(1,)](entry * torch.eye(order, dtype=dtype), y, order, precision)
    return y[0, 0].item()


def check_a_float32_product_is_tf32_by_default():
    assert squared(1 + 2**-10 - 2**-20, None) == 1
    assert squared(1 + 2**-10, None) == (1 + 2**-10) ** 2
    for precision in ("ieee", "tf32x3", "bf16x3", "bf16x6"):
        assert squared(1 + 2**-11, precision) == (1 + 2**-11) ** 2
    assert squared(1 + 2**-7, None, dtype=torch.bfloat16) == (1 + 2**-7) ** 2


def check_a_product_that_the_compiler_refuses():
    with pytest.raises(Exception, match="Input shapes should have"):
        squared(1, None, order=2)


def check_a_grid_that_cuda_refuses():
    with pytest.raises(RuntimeError, match=r"65535|invalid argument"):
        square[(1, 2**16)](torch.eye(16), torch.eye(16), 16, None)


@triton.jit
def through_descriptors(source, y_ptr, rows):
    target = tl.make_tensor_descriptor(y_ptr, [rows, 8], [8, 1], [4, 8])
    target.store([0, 0], source.load([0, 0]) + 1)


def check_tensor_descriptors():
    for dtype in (torch.float32, torch.bfloat16):
        x, y = torch.ones(3, 8, dtype=dtype), torch.zeros(4, 8, dtype=dtype)
        through_descriptors[(1,)](TensorDescriptor.from_tensor(x, [4, 8]), y, 3)
        assert y[:, 0].tolist() == [2, 2, 2, 0]


@triton.jit
def through_block_pointers(x_ptr, y_ptr, count):
    source = tl.make_block_ptr(x_ptr, (count,), (1,), (0,), (4,), (0,))
    x = tl.load(tl.advance(source, (1,)), boundary_check=(0,), padding_option="zero")
    tl.store(tl.make_block_ptr(y_ptr, (count,), (1,), (0,), (4,), (0,)), x, boundary_check=(0,))


def check_block_pointers_where_triton_has_them():
    for dtype in (torch.float32, torch.bfloat16):
        x, y = torch.tensor([1, 2, 3], dtype=dtype), torch.full((4,), 9, dtype=dtype)
        if triton.__version__.startswith("3.9"):
            with pytest.raises(Exception, match="have been removed"):
                through_block_pointers[(1,)](x, y, 3)
        else:
            through_block_pointers[(1,)](x, y, 3)
            assert y.tolist() == [2, 3, 0, 9]


def check_a_launcher_works_out_its_occupancy():
    x = torch.eye(16)
    compiled = square.warmup(x, x, 16, None, grid=(1,))
    compiled._init_handles()
    assert compiled.n_regs * compiled.metadata.shared > 0
    compiled[(1, 1, 1)](2 * x, x, 16, None)
    assert x[0, 0] == 4


@gives([1, 2, 3, 4], torch.int32, [0, 2, 3, 0])
def check_and_works_entry_by_entry(x, flag):
    both = x > 1 and x < 4 and True
    return tl.where(both, x, 0)


@gives([1, 2, 3, 4], torch.int32, [1, 0, 3, 4])
def check_or_and_not_work_entry_by_entry(x, flag):
    return tl.where(x < 2 or not (x < 3), x, 0)


@gives([1, 2], torch.int32, [1, 2])
def check_a_constant_cuts_a_condition_short(x, flag):
    pointer: tl.constexpr = None
    if pointer is not None and tl.load(pointer) > 0:
        x += 1
    return x


@gives([1, 2, 3, 4], torch.int32, [2, 2, 3, 3])
def check_pythons_min_and_max_work_entry_by_entry(x, flag):
    return min(max(x, 2), 5, max(2, 3))


@triton.jit
def converted(x, dtype: tl.constexpr, by: tl.constexpr):
    return x.to(dtype.value) * by.value


@gives([1.5, 2.5], torch.float32, [2.0, 4.0])
def check_a_constant_has_a_value(x, flag):
    return converted(x, tl.int32, 2)


@triton.jit
def multiples(y_ptr, count, BY: tl.constexpr):
    tl.store(y_ptr + tl.arange(0, 2), count * BY + tl.arange(0, 2))


def check_a_library_may_look_into_a_kernel_and_keep_what_a_launch_gives():
    assert isinstance(multiples, triton.runtime.JITFunction)
    assert [p.name for p in multiples.params if p.is_constexpr] == ["BY"]
    assert multiples.cache_key != converted.cache_key
    y = torch.zeros(2, dtype=torch.int32)
    compiled = multiples[(1,)](y, 3, BY=10)
    compiled[(1, 1, 1)](y, 5, 0)
    assert y.tolist() == [50, 51]


def check_anything_with_an_address_is_a_pointer():
    y = torch.zeros(8, dtype=torch.int32)

    class Pointer:
        dtype = y.dtype

        def data_ptr(self):
            return y.data_ptr() + 16

    multiples[(1,)](Pointer(), 3, 10)
    assert y.tolist() == [0, 0, 0, 0, 30, 31, 0, 0]


def check_a_launcher_finds_its_tensors_on_the_gpu():
    x = torch.scalar_tensor(1, device="cuda")
    kept = x.device
    assert x.device.type == "cuda"
    assert x.device.type in ("cuda", "xpu")
    assert x.device.type != "cpu"
    assert x.device.type == kept.type
    assert x.device == kept


def check_a_registered_kernel_gives_its_shapes_without_running():
    @torch.library.triton_op("opcheck_tests::multiples", mutates_args=())
    def registered(x: torch.Tensor) -> torch.Tensor:
        y = x.new_empty(2)
        torch.library.wrap_triton(multiples)[(1,)](y, 3, 10)
        return y

    x = torch.zeros(1, dtype=torch.int32)
    assert registered(x).tolist() == [30, 31]
    torch.library.opcheck(registered, (x,), test_utils=["test_schema", "test_faketensor"])


@gives([1.0, 2.0], torch.float32, [1.0, 2.0])
def check_a_comparison_of_scalars_stays_a_flag_when_it_is_broadcast(x, flag):
    total = tl.sum(x)
    return tl.where(~tl.broadcast_to(total != total, x.shape), x, 0)
