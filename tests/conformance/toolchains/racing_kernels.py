"""Kernels whose programs share memory. A comment names each line that a test looks for."""

import torch
import triton
import triton.language as tl

WIDTH = 8  # Of a row.
N = tl.constexpr(WIDTH)


@triton.jit
def convolve(x_ptr, taps_ptr, y_ptr, count):
    i = tl.program_id(0)
    own = tl.load(x_ptr + i)
    following = tl.load(x_ptr + i + 1, i + 1 < count, 0.0)  # reads the next
    tl.store(y_ptr + i, own * tl.load(taps_ptr) + following * tl.load(taps_ptr + 1))  # its own


def convolution_in_place(x, taps):
    assert taps.shape == (2,)
    buffer = x.clone(memory_format=torch.contiguous_format)
    convolve[(len(x),)](buffer, taps.contiguous(), buffer, len(x))
    return buffer


def convolution(x, taps):
    assert taps.shape == (2,)
    convolve[(len(x),)](x.contiguous(), taps.contiguous(), y := x.new_empty(x.shape), len(x))
    return y


@triton.jit
def add_to(total, x):
    old = tl.load(total)  # helper's load
    tl.store(total, old + x)  # helper's store


@triton.jit
def column_sums(x_ptr, y_ptr, parts_ptr, flags_ptr, HOW: tl.constexpr):
    """A program for each row."""
    row, rows, lanes = tl.program_id(0), tl.num_programs(0), tl.arange(0, N)
    x, y, own = tl.load(x_ptr + row * N + lanes), y_ptr + lanes, parts_ptr + row * N + lanes
    if HOW == "atomics":
        tl.atomic_add(y, x)
    if HOW == "no atomic":
        add_to(y, x)
    if HOW == "zeroed by the first":
        if row == 0:
            tl.store(y, 0.0)  # zeroes
        tl.atomic_add(y, x)  # adds to the zeros
    if HOW == "exchanged":
        old = tl.atomic_add(y, 0.0)  # atomic read
        new = (old + x).to(tl.int32, bitcast=True)
        tl.atomic_xchg(y.to(tl.pointer_type(tl.int32)), new)  # swap
    if HOW == "cas lock":
        while tl.atomic_cas(flags_ptr, 0, 1) == 1:
            pass
        add_to(y, x)
        tl.atomic_xchg(flags_ptr, 0)
    if HOW == "xchg lock":
        while tl.atomic_xchg(flags_ptr, 1) == 1:
            pass
        add_to(y, x)
        tl.atomic_xchg(flags_ptr, 0)
    if HOW == "lock not awaited":
        _ = tl.atomic_cas(flags_ptr, 0, 1)
        add_to(y, x)
        tl.atomic_xchg(flags_ptr, 0)
    if HOW == "lock released early":
        while tl.atomic_cas(flags_ptr, 0, 1) == 1:
            pass
        old = tl.load(y)  # inside the lock
        tl.atomic_xchg(flags_ptr, 0)
        tl.store(y, old + x)  # after the lock
    if HOW == "last block" or HOW == "counted early" or HOW == "last by its number":
        if HOW == "counted early":
            ticket = tl.atomic_add(flags_ptr, 1)
        tl.store(own, x)  # its part
        if HOW == "last block":
            ticket = tl.atomic_add(flags_ptr, 1)
        if (row if HOW == "last by its number" else ticket) == rows - 1:
            tl.store(y, sum_of_parts(parts_ptr, rows))
    if HOW == "look-back":
        if row > 0:
            while tl.load(flags_ptr + row - 1, volatile=True) == 0:
                pass
            x += tl.load(own - N)
        tl.store(own, x)
        tl.atomic_xchg(flags_ptr + row, 1)
        if row == rows - 1:
            tl.store(y, x)
    if HOW == "stream-K":  # The first program waits for later ones.
        if row == 0:
            for other in range(1, rows):
                while tl.atomic_cas(flags_ptr + other, 1, 1) != 1:
                    pass
                x += tl.load(parts_ptr + other * N + lanes)
            tl.store(y, x)
        else:
            tl.store(own, x)
            tl.atomic_xchg(flags_ptr + row, 1)
    if HOW == "barrier" or HOW == "no barrier" or HOW == "first by its number":
        tl.store(own, x)  # before the barrier
        if HOW == "barrier":
            tl.atomic_add(flags_ptr, 1)
            while tl.atomic_add(flags_ptr, 0) < rows:
                pass
        if HOW == "barrier" or row == (0 if HOW == "first by its number" else 1):
            tl.store(y, sum_of_parts(parts_ptr, rows))  # All store the same.
    if HOW == "any slot":  # The scratch depends on the order, and its sum does not.
        tl.store(parts_ptr + tl.atomic_add(flags_ptr, 1) * N + lanes, x)
    if HOW == "index of another":
        tl.store(flags_ptr + row, 2**20)  # the index
        index = tl.load(flags_ptr + row + 1, row + 1 < rows, 0)  # the next one's index
        tl.atomic_add(y, tl.load(x_ptr + row * N + lanes + index))
    if HOW == "poll":
        if row < rows - 1:
            tl.atomic_poll(flags_ptr + row + 1, 1)
        add_to(y, x)
        tl.atomic_xchg(flags_ptr + row, 1)


@triton.jit
def sum_of_parts(parts_ptr, rows):
    total = tl.zeros([N], tl.float32)
    for row in range(rows):
        total += tl.load(parts_ptr + row * N + tl.arange(0, N))  # every part
    return total


def summing(how):
    def sums(x):
        assert x.ndim == 2
        assert x.shape[1] == WIDTH
        y, parts = x.new_zeros(WIDTH), x.new_zeros(x.shape)
        column_sums[(len(x),)](
            x.contiguous(), y, parts, x.new_zeros(len(x), dtype=torch.int32), how
        )
        return parts.sum(0) if how == "any slot" else y

    return sums


@triton.autotune([triton.Config({"BLOCK": n * WIDTH}) for n in (2, 4)], key=[])
@triton.jit
def double_rows(x_ptr, y_ptr, scratch_ptr, count, HOW: tl.constexpr, BLOCK: tl.constexpr):
    """A program for each row, on the grid's last two axes. Its block is longer than the row."""
    row, lanes = tl.program_id(1) * tl.num_programs(2) + tl.program_id(2), tl.arange(0, BLOCK)
    places, is_own = row * N + lanes, lanes < N
    x = 2 * tl.load(x_ptr + places, is_own, 0.0)
    if HOW == "overrun":
        tl.store(y_ptr + places, x, places < count)  # too far
    elif HOW == "overrun with the same values":
        tl.store(y_ptr + places, 2 * tl.load(x_ptr + places, places < count), places < count)
    elif HOW == "unused read":
        others = tl.load(y_ptr + places, places < count)
        tl.store(y_ptr + places, tl.where(is_own, x, others), is_own)
    elif HOW == "unused scratch":
        tl.store(scratch_ptr + lanes, x)
        tl.store(y_ptr + places, x, is_own)
    elif HOW == "shared scratch":
        tl.store(scratch_ptr + lanes, x)  # to the scratch
        tl.store(y_ptr + places, tl.load(scratch_ptr + lanes), is_own)  # from the scratch
    elif HOW == "descriptor":
        tl.make_tensor_descriptor(y_ptr, [count], [1], [BLOCK]).store([row * N], x)  # described
    elif HOW == "block pointer":
        block = tl.make_block_ptr(y_ptr, [count], [1], [row * N], [BLOCK], [0])
        tl.store(block, x, boundary_check=[0])  # pointed
    else:
        tl.store(y_ptr + places, x, is_own)


def doubling(how):
    def double(x):
        assert x.shape == (6, WIDTH)
        y = x.new_empty(x.shape)
        double_rows[(1, 2, 3)](x.contiguous(), y, x.new_empty(4 * WIDTH), x.numel(), how)
        return y

    return double


def two_launches(x):
    """The second reads and overwrites what other programs of the first wrote."""
    y = doubling("")(x).flip(0)
    double_rows[(1, 3, 2)](y, y, y, y.numel(), "")
    return y.flip(0) / 2


def racing_backward(how):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: doubling("")(x))
        backward = staticmethod(lambda ctx, dy: doubling(how)(dy))

    return lambda x: Double.apply(x)
