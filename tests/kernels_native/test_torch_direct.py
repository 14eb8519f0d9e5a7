"""A plain call on tensors skips torch's dispatcher, and every other call does not."""

from functools import partial

import pytest

from opcheck import kernels_native as native

torch = pytest.importorskip("torch")
from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from opcheck.kernels_native.bessel import cpu as bessel_cpu  # noqa: E402
from opcheck.kernels_native.eigh import cpu as eigh_cpu  # noqa: E402
from opcheck.kernels_native.ormqr import cpu as ormqr_cpu  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")

# Each maps a batch of square matrices to a tensor: as users call it, and as an operator.
CALLS = {
    "i1e": (native.i1e, lambda x: torch.ops.opcheck.i1e(x)),
    "eigh": (lambda x: native.eigh(x)[1], lambda x: torch.ops.opcheck.eigh(x, True)[1]),
    "eigvalsh": (
        lambda x: native.eigvalsh(x, UPLO="U"),
        lambda x: torch.ops.opcheck.eigvalsh(x, False),
    ),
    "ormqr": (
        lambda x: native.ormqr(x, x[..., 0], x.mT, left=False),
        lambda x: torch.ops.opcheck.ormqr(x, x[..., 0], x.mT, False),
    ),
}
each_call = pytest.mark.parametrize("name", CALLS)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def assert_as_operator(name, x):
    call, operator = CALLS[name]
    found, expected = call(x), operator(x)
    assert (found.dtype, found.stride()) == (expected.dtype, expected.stride())
    assert torch.equal(found, expected)


@each_call
def test_a_plain_call_does_not_reach_the_operator(name, monkeypatch):
    for module, function in [
        (bessel_cpu, "check_arrays"),
        (ormqr_cpu, "forward"),
        (eigh_cpu, "eigh"),
        (eigh_cpu, "eigvalsh"),
    ]:
        monkeypatch.setattr(module, function, None)
    call, operator = CALLS[name]
    x = random(4, 4)
    expected = call(x)
    with torch.no_grad():
        assert torch.equal(call(torch.nn.Parameter(x)), expected)
    with torch.inference_mode():
        assert call(x).is_inference()
    with pytest.raises(TypeError, match="not callable"):
        operator(x)


def gradient(function, x, cotangent, **options):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(function(leaf), leaf, cotangent, **options)[0]


@each_call
def test_both_passes_skip_the_operator_and_give_what_it_gives(name, monkeypatch):
    (call, operator), x = CALLS[name], random(2, 5, 5, dtype=torch.float64)
    dense = operator(x).cos()
    cotangents = (dense, dense.mT.contiguous().mT, dense[:1].expand_as(dense))
    pairs = [(view, cotangent) for view in (x, x.mT) for cotangent in cotangents]
    # Under the profiler the backward pass too takes its operator.
    with torch.autograd.profiler.profile():
        expected = [gradient(operator, *pair) for pair in pairs]
    for module in (bessel_cpu, ormqr_cpu, eigh_cpu):
        monkeypatch.setattr(module, "backward", None)
    monkeypatch.setattr(bessel_cpu, "check_arrays", None)
    for pair, wanted in zip(pairs, expected, strict=True):
        assert torch.equal(gradient(call, *pair), wanted)


@each_call
def test_a_cotangent_whose_memory_does_not_hold_its_values(name):
    call, x = CALLS[name][0], random(4, 4)
    cotangent = call(x).cos()
    expected = gradient(call, x, cotangent)
    assert torch.equal(gradient(call, x, torch._neg_view(-cotangent)), expected)
    assert not gradient(call, x, torch._efficientzerotensor(cotangent.shape)).any()
    batch = gradient(call, x, torch.stack([cotangent, 2 * cotangent]), is_grads_batched=True)
    torch.testing.assert_close(batch, torch.stack([expected, 2 * expected]))


@each_call
def test_a_recorded_call_keeps_autograds_own_checks(name):
    leaf = random(4, 4).requires_grad_()
    x = leaf.clone()
    output = CALLS[name][0](x)
    (output if name == "eigh" else x).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_none_in_place_of_a_tensor_is_named():
    with pytest.raises(TypeError, match="tau has type NoneType"):
        native.ormqr(random(4, 4), None, random(4, 4))


@each_call
def test_every_layout_gives_what_the_operator_gives(name):
    x = random(2, 3, 5, 5, dtype=torch.float64)
    unaligned = torch.frombuffer(bytearray(73), dtype=torch.float64, offset=1).view(3, 3)
    for view in (
        *(x, x[1, 2], x.mT, x.transpose(0, 1), x[:, ::2, 1:, 1:], x[:0], x[..., :1, :1]),
        *(x[:1].expand(60, 3, 5, 5), unaligned.copy_(x[0, 0, :3, :3])),
    ):
        assert_as_operator(name, view)


@each_call
def test_a_tensor_whose_memory_does_not_hold_its_values(name):
    z = random(4, 4, dtype=torch.complex64)
    call, _ = CALLS[name]
    assert torch.equal(call(z.conj().imag), call(-z.imag))
    assert torch.equal(call(torch._efficientzerotensor((2, 4, 4))[1]), call(torch.zeros(4, 4)))
    assert call(z.real.to("meta")).is_meta
    if name != "i1e":
        assert torch.equal(call(z.conj()), call(z.conj().resolve_conj()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_tensors_keep_their_dtype(dtype):
    assert_as_operator("i1e", random(7, dtype=dtype))
    assert_as_operator("i1e", random(dtype=dtype))


@each_call
def test_whatever_watches_a_call_sees_the_operator(name):
    seen = []

    class Dispatch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(f"dispatch mode {function}")
            return function(*args, **kwargs or {})

    class Function(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(f"function mode {function}")
            return function(*args, **kwargs or {})

    class Subclass(torch.Tensor):
        pass

    call, x = CALLS[name][0], random(4, 4)
    for mode in (Dispatch(), Function()):
        with mode:
            call(x)
    assert {f"{kind} mode opcheck.{name}.default" for kind in ("dispatch", "function")} <= {*seen}
    assert type(call(x.as_subclass(Subclass))) is Subclass
    assert f"opcheck::{name}" in str(torch.jit.trace(call, x, check_trace=False).graph)
    with torch.autograd.profiler.profile() as profile:
        call(x)
    assert f"opcheck::{name}" in {event.name for event in profile.function_events}


@each_call
def test_transforms_and_tangents_are_not_lost(name):
    (call, operator), x = CALLS[name], random(2, 4, 4)
    expected = call(x)
    assert torch.equal(torch.func.functionalize(call)(x), expected)
    assert torch.equal(torch._vmap_internals._vmap(call)(x)[0], call(x[0]))
    assert call(x.clone().requires_grad_()).requires_grad
    forward_ad = torch.autograd.forward_ad
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        found, wanted = (forward_ad.unpack_dual(f(dual)).tangent for f in (call, operator))
    assert torch.equal(found, wanted)


def test_batch_axes_must_agree_and_not_only_their_product():
    x = random(2, 3, 4, 4)
    with pytest.raises(ValueError, match="other has shape"):
        native.ormqr(x, x[..., 0], x.transpose(0, 1))


def test_compiled_autograd_follows_the_options_of_each_call():
    x = random(4, 4)
    for uplo in "LU":
        call = partial(native.eigvalsh, UPLO=uplo)
        expected = gradient(call, x, x[0])
        leaf = x.clone().requires_grad_()
        values = call(leaf)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            values.backward(x[0])
        assert torch.equal(leaf.grad, expected)
