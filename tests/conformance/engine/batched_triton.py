"""A product with 16 columns, under two autotuners that choose how many terms are added at once."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, out, M, K, BLOCK_K: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :]
    total = tl.zeros((64, 16), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * K + k[None, :], mask=rows < M, other=0.0)
        total += tl.dot(left, tl.load(b + k[:, None] * 16 + columns), input_precision="ieee")
    tl.store(out + rows * 16 + columns, total, mask=rows < M)


def launcher(key):
    tuned = triton.autotune([triton.Config({"BLOCK_K": n}) for n in (16, 32, 64)], key)(product)

    def launch(a, b):
        out = torch.empty(len(a), 16)
        tuned[(triton.cdiv(len(a), 64),)](a, b, out, *a.shape)
        return out

    return launch


keyed_by_width, keyed_by_rows = launcher(["K"]), launcher(["M", "K"])
