"""Pallas, JAX and Paddle functions against a torch formula, with no backend named."""

import pytest
import torch

from opcheck.conformance.workers.implementation import Impl
from opcheck.reports.views import counts_line

X = torch.linspace(-2, 2, 3 * 64).reshape(3, 64)
KERNELS = """
import torch

def formula(x):
    return x - x.mean(-1, keepdim=True)

def in_pallas(x, is_masked=True):
    import jax, jax.numpy as jnp
    from jax.experimental import pallas as pl

    rows, columns = x.shape
    width = pl.next_power_of_2(columns)

    def kernel(x_ref, y_ref):
        row = x_ref[...]
        kept = jnp.where(jnp.arange(width) < columns, row, 0) if is_masked else row
        y_ref[...] = row - kept.sum() / columns

    block = pl.BlockSpec((1, width), lambda i: (i, 0))
    like = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, like, grid=(rows,), in_specs=[block], out_specs=block)(x)

def unmasked(x):
    return in_pallas(x, False)

def in_jax(x):
    import jax.numpy as jnp
    return x - x @ jnp.ones((x.shape[1], 1)) / x.shape[1]

def in_paddle(x):
    import paddle
    return x - paddle.mean(x, -1, keepdim=True)

def detached_in_paddle(x):
    import paddle
    return x - paddle.mean(x, -1, keepdim=True).detach()
"""


def centred(x):
    return x - x.mean(-1, keepdim=True)


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    return lambda name: f"{tmp_path / 'k.py'}:{name}"


def test_pallas_is_interpreted_and_need_have_no_backward_pass(judge, kernels):
    pytest.importorskip("jax")
    report = judge(kernels("in_pallas"), centred, (X,), lengths=2)
    assert report.ok, [(c.witness.id, c.witness.message) for c in report.causes]
    assert "run on the CPU by Pallas's interpret mode" in counts_line(report)
    assert not judge(kernels("unmasked"), centred, (X,), lengths=2, checks="forward").ok


def test_a_jax_function_makes_float32_arrays_as_it_does_for_its_author(judge, kernels):
    pytest.importorskip("jax")
    report = judge(kernels("in_jax"), centred, (X,))
    assert (report.ok, report.subjects[0].backend) == (True, "jax")


def test_a_paddle_function_is_judged_with_its_gradient(judge, kernels, need):
    need("paddlepaddle", "3.3.1")
    assert judge(kernels("in_paddle"), centred, (X,)).ok
    (cause,) = judge(kernels("detached_in_paddle"), centred, (X,)).causes
    assert cause.symptom == "wrong gradient of x"


def test_only_what_the_function_uses_chooses_its_backend(kernels):
    jax = pytest.importorskip("jax")
    assert Impl.of(kernels("formula")).foreign_backends == ()
    assert Impl.of(jax.jit(lambda x: x)).foreign_backends == ("jax",)
    assert Impl.of(lambda x: jax.nn.relu(x)).foreign_backends == ("jax",)
    assert Impl.of(lambda x: torch.from_dlpack(jax.nn.relu(x))).foreign_backends == ()
