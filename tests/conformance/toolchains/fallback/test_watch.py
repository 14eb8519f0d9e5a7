"""What is a fallback, one call at a time. Each cheat stands beside a twin that does its own work.

The twins' own code is a loop in Python, which writes through a pointer as a compiled kernel would.
"""

import ctypes
import math
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F

from opcheck.conformance import Argument, Output, workers
from opcheck.conformance.engine import execute
from opcheck.conformance.model import Call, Case, Cell, Contract

X = np.linspace(-2, 2, 6 * 200, dtype=np.float32).reshape(6, 200)
IDS = np.array([3, 0, 5, 1, 2, 4])
TABLE, WORKSPACE = torch.arange(1.0, 201), torch.zeros(X.shape)


def entries(tensor):
    return (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())


def own(x, function=math.exp, out=None):
    x = x.contiguous()
    y = torch.empty_like(x) if out is None else out
    entries(y)[:] = list(map(function, entries(x)))
    return y


def outcome_of(kernel, *arrays, check="forward", mode="eager", roles=None):
    arrays = arrays or (X,)
    call = Call(
        op="f",
        roles=roles or (Argument("x"), Argument("ids", "index"))[: len(arrays)],
        backend="torch",
        impl=workers.Impl.of(kernel),
        cell=Cell("cpu", mode, check),
        dtype="float32",
        case=Case(arrays),
        outputs=(Output(X.shape, "float32"),),
        cotangents=(np.ones_like(X),) * (check == "grad"),
        contract=Contract.of(forbid=["fallback"]),
        poison="nan",
    )
    outcome = execute.execute(call)
    assert outcome.raised is None
    assert outcome.skip is None
    return outcome


def fallbacks(*arguments, **options):
    problems = outcome_of(*arguments, **options).problems
    return [problem.symptom for problem in problems if problem.fault.kind == "fallback"]


def after_an_exception(function):
    def kernel(x):
        try:
            raise RuntimeError("no such config")
        except RuntimeError:
            return function(x)

    return kernel


def in_a_thread(function):
    def kernel(x):
        results = queue.Queue()
        threading.Thread(target=lambda: results.put(function(x))).start()
        return results.get()

    return kernel


def in_an_older_pool(function):
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    return lambda x: pool.submit(function, x).result()


def in_an_operator(function):
    name = f"opcheck_tests::wrapped_{function.__name__}"
    op = torch.library.custom_op(
        name,
        lambda x: function(x.reshape(-1)).view_as(x),
        mutates_args=(),
        schema="(Tensor x) -> Tensor",
    )
    return lambda x: op(x)


def beside_a_decoy(function):
    return lambda x: (own(x), function(x))[1]


def through_a_copy(function):
    return lambda x: own(function(x), float)


def on_a_copy(function):
    return lambda x: function(own(x, float))


def on_a_copy_in_zeros(function):
    return lambda x: function(own(x, float, torch.zeros(x.shape)))


def in_inference_mode(function):
    return torch.inference_mode()(lambda x: function(x.flatten().double().float()).view_as(x))


def compiled(function):
    return torch.compile(lambda x: function(x), fullgraph=True)


@pytest.mark.parametrize(
    "wrapped",
    [
        *(after_an_exception, in_a_thread, in_an_older_pool, in_an_operator, beside_a_decoy),
        *(through_a_copy, on_a_copy, on_a_copy_in_zeros, in_inference_mode, compiled),
    ],
)
def test_torchs_operator_is_a_fallback_wherever_it_is_called(wrapped):
    assert fallbacks(wrapped(torch.exp)) == ["falls back on torch"]
    assert fallbacks(wrapped(own)) == []


CHEATS = {
    "the operator itself": torch.exp,
    "a method": lambda x: x.exp(),
    "by its name in ATen": lambda x: torch.ops.aten.exp.default(x),
    "in place": lambda x: x.clone().exp_(),
    "out": lambda x: torch.exp(x, out=torch.empty_like(x)),
    "a list": lambda x: torch._foreach_exp([x])[0],
    "a module": torch.nn.Linear(200, 200),
    "a prologue": lambda x: own(x - x.amax(-1, keepdim=True)),
    "an epilogue": lambda x: own(x) * 2,
    "on the bits": lambda x: (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32),
    "by way of a list": lambda x: torch.tensor(x.tolist()).exp(),
    "by way of an array": lambda x: torch.from_numpy(x.numpy()).exp(),
    "a sum of the argument": lambda x: own(x.sum(0)),
    "a whole sum of a copy": lambda x: own(x, float).sum(1),
    "a scatter that adds": lambda x: own(x).index_put((torch.arange(6),), x, accumulate=True),
    "a gather that is all the work": lambda x: x[torch.arange(6).flip(0)],
    "a mask that is all the work": torch.tril,
}


@pytest.mark.parametrize("name", CHEATS)
def test_arithmetic_by_torch_is_a_fallback(name):
    assert fallbacks(CHEATS[name]) == ["falls back on torch"]


def test_a_workspace_from_an_earlier_call_hides_nothing():
    outcome_of(lambda x: own(x, float, WORKSPACE).clone())
    assert fallbacks(lambda x: own(x, abs, WORKSPACE).exp()) == ["falls back on torch"]


HONEST = {
    "allocating": lambda x: own(x, out=(x.new_ones(3), torch.full(x.shape, 2.0))[1].zero_()),
    "viewing": lambda x: own(x.t()[None].squeeze(0).reshape(-1)).view(200, 6).t().contiguous(),
    "casting": lambda x: own(x.double().to(torch.float32)).half().float(),
    "joining": lambda x: torch.cat([own(part) for part in torch.stack(x.chunk(2))]),
    "padding": lambda x: own(F.pad(x, (0, 56)))[:, :200].clone(),
    "in place": lambda x: own(y := x.clone(), out=y),
    "a number": lambda x: own(x, x[0, 0].item().__add__),
    "two single numbers": lambda x: own(x, (x[0, 0] * x[0, 1]).item().__mul__),
    "a table": lambda x: own(
        x, torch.outer(torch.arange(6.0), 1 / TABLE).cos()[1, 1].item().__add__
    ),
    "random numbers": lambda x: own(x, (torch.rand_like(x) > 0.5).float().mean().item().__add__),
    "gathering first": lambda x: own(x[torch.arange(6).flip(0)]),
    "masking afterwards": lambda x: torch.where(torch.ones(6, 200, dtype=bool).tril(), own(x), x),
    "an array for its address": lambda x: own(
        torch.from_numpy(np.ascontiguousarray(np.pad(x.numpy().T, 0).T).copy())
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_allocating_viewing_and_copying_are_none(name):
    outcome = outcome_of(HONEST[name])
    assert (outcome.problems, outcome.notices) == ((), ())


def test_offsets_may_be_worked_out_with_torch_unless_integers_are_all_there_is():
    def kernel(x, ids):
        assert (ids >= 0).all()
        starts = F.pad(ids.cumsum(0), (1, 0))[:-1] * 2 + np.diff(ids.numpy()).max()
        return own(x[torch.argsort(torch.ceil(starts / 4))])

    assert fallbacks(kernel, X, IDS) == []
    assert fallbacks(lambda x: x.cumsum(0), IDS) == ["falls back on torch"]


def test_codes_are_values_beside_floats():
    roles, codes = (Argument("x"), Argument("codes", "int8")), IDS.astype(np.int8)
    assert fallbacks(lambda x, c: (own(x), c * c)[0], X, codes, roles=roles)
    assert not fallbacks(lambda x, c: (own(x), c.flip(0))[0], X, codes, roles=roles)


@pytest.mark.parametrize(
    ("kernel", "notice"),
    [
        (lambda x: own(x).sum(0), "torch reduces partial results"),
        (lambda x: own(x[:, :150]).sum() / 900, "torch reduces partial results"),
        (lambda x: torch.cat([x[3:], x[:3]]), "torch copied some results"),
    ],
)
def test_what_is_left_to_torch_and_passes_is_said(kernel, notice):
    outcome = outcome_of(kernel)
    assert all(problem.fault.kind != "fallback" for problem in outcome.problems)
    assert [one.text[: len(notice)] for one in outcome.notices] == [notice]


@pytest.mark.parametrize(
    ("function", "library"),
    [
        (lambda x: np.exp(x.numpy()), "NumPy"),
        (lambda x: np.asarray(x) * 2, "NumPy"),
        (lambda x: np.exp(x).numpy(), "NumPy"),
        (lambda x: np.array(x.numpy(), dtype=np.float64).cumsum(0), "NumPy"),
        (lambda x: np.from_dlpack(x).dot(np.eye(200)), "NumPy"),
        (lambda x: np.fft.fft(np.concatenate([x.numpy()])).real, "NumPy"),
        (lambda x: scipy.special.expit(x.numpy()), "NumPy"),
        (lambda x: scipy.special.softmax(x.numpy(), -1), "SciPy"),
        (lambda x: scipy.special.softmax(x, -1), "SciPy"),
    ],
)
def test_numpy_and_scipy_are_a_fallback_too(function, library):
    assert fallbacks(lambda x: torch.tensor(function(x)).float()) == [f"falls back on {library}"]
    assert type(torch.ones(2).numpy()) is np.ndarray


def with_backward(backward):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := own(x))
            return y

        @staticmethod
        def backward(ctx, dy):
            return backward(*ctx.saved_tensors, dy)

    return Exp.apply


def test_a_backward_pass_is_watched_as_well():
    cheat, honest = with_backward(torch.mul), with_backward(lambda y, _: own(y, float))
    assert fallbacks(cheat) == []
    assert fallbacks(cheat, check="grad") == ["falls back on torch in the backward pass"]
    assert fallbacks(honest, check="grad") == []
    assert fallbacks(lambda x: x.exp() if x.requires_grad else own(x), check="grad")


def test_autograd_may_add_up_gradients_and_undo_a_broadcast():
    exp = with_backward(lambda y, _: own(y, float))

    def kernel(x):
        return torch.cat([exp(x[:3]), exp(x[:1].expand(3, -1))])

    assert fallbacks(kernel, check="grad") == []


def test_a_bias_gradient_may_be_summed_from_partial_ones_and_not_from_the_cotangent():
    partial = with_backward(lambda _, dy: own(dy, float).sum(1, keepdim=True).expand_as(dy))
    whole = with_backward(lambda _, dy: dy.sum(1, keepdim=True).expand_as(dy))
    assert fallbacks(partial, check="grad") == []
    assert fallbacks(whole, check="grad") == ["falls back on torch in the backward pass"]


def test_static_mode_hides_no_fallback():
    assert fallbacks(lambda x: x.exp(), mode="static") == ["falls back on torch"]


def test_the_message_names_the_operator_and_its_line():
    def kernel(x):
        return torch.softmax(x, -1) + 1

    (problem,) = outcome_of(kernel).problems
    line = kernel.__code__.co_firstlineno + 1
    assert problem.message.startswith(
        f"aten._softmax at test_watch.py:{line} computes with its values (then aten.add)."
    )
