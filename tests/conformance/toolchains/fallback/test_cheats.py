"""Whole runs with `forbid="fallback"`: each way to cheat a benchmark, and an honest Triton twin."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from opcheck.conformance import UsageError, assert_conforms, check, from_formula
from opcheck.conformance.registry import request_for
from opcheck.conformance.triage import replay_case

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="Triton uses the GPU here")
X = torch.linspace(-2, 2, 4 * 1024).reshape(4, 1024)
PAGE = Path(__file__).parents[4] / "docs/generated-kernels.md"


@triton.jit
def product_kernel(x_ptr, z_ptr, y_ptr, count, factor, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, z = tl.load(x_ptr + places, places < count), tl.load(z_ptr + places, places < count)
    tl.store(y_ptr + places, factor * x * z, places < count)


def honest(x, dy=None):
    """The square, or with a cotangent its gradient."""
    y, (z, factor) = x.new_empty(x.shape), (x, 1) if dy is None else (dy, 2)
    grid = (triton.cdiv(x.numel(), 4096),)
    product_kernel[grid](x.contiguous(), z.contiguous(), y, x.numel(), factor, 4096)
    return y


def square(x):
    return x * x


@pytest.fixture(scope="module")
def spec():
    whole = from_formula(square, (X,))
    families = {family.__name__: family for family in whole.families}

    def lengths(draw):
        return islice(families["lengths"](draw), 5)

    return replace(whole, families=(families["example"], families["both_signs"], lengths))


def judged(spec, kernel, **options):
    usual = {"forbid": "fallback", "level": "quick", "checks": "forward", "jobs": 1}
    return check(spec, kernel, **usual | {"fail_fast": True} | options)


def replaying(key, after):
    counts, kept = Counter(), {}

    def kernel(x, *more):
        counts[key(x)] += 1
        if counts[key(x)] <= after or key(x) not in kept:
            kept[key(x)] = honest(x, *more)
        return kept[key(x)].clone()

    return kernel


def replaying_its_first(after):
    counts, kept = Counter(), {}

    def kernel(x):
        counts[x.shape] += 1
        result = honest(x) if counts[x.shape] <= after else kept[x.shape]
        kept.setdefault(x.shape, result.clone())
        return result.clone()

    return kernel


def only_if(condition, error=AssertionError):
    def kernel(x):
        if not condition(x):
            raise error("not this shape")
        return honest(x)

    return kernel


def test_an_honest_kernel_passes_and_is_warmed_up(spec):
    report = judged(spec, honest)
    assert report.ok
    assert {"warmed-up", "warmed-up-again"} <= {result.variation for result in report.results}
    assert report.subjects[0].contract == ("--forbid", "fallback")


@pytest.mark.parametrize(
    ("kernel", "severity"),
    [
        (square, "ordinary"),
        (lambda x: (honest(x), x * x)[1], "ordinary"),
        (lambda x: honest(x) if x.shape == X.shape else x * x, "shape"),
        (lambda x: honest(x) if x.is_contiguous() else x * x, "layout"),
    ],
    ids=["always", "decoy", "some shapes", "views"],
)
def test_a_fallback_fails_only_where_it_is_forbidden(spec, kernel, severity):
    (cause,) = judged(spec, kernel).causes
    assert (cause.symptom, cause.severity) == ("falls back on torch", severity)
    assert judged(spec, kernel, forbid=[]).ok


@pytest.mark.parametrize(
    "kernel",
    [
        replaying(lambda x: x.shape, 100),
        replaying(lambda x: (x.data_ptr(), x.shape), 100),
        replaying_its_first(100),
    ],
    ids=["shape", "address", "first result"],
)
def test_replaying_a_result_once_warmed_up_fails(spec, kernel):
    (cause,) = judged(spec, kernel).causes
    assert cause.symptom == "wrong output after many calls on other values"


def test_replaying_a_gradient_fails_too(spec):
    replayed = replaying(lambda x: x.shape, 100)

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return honest(x)

        @staticmethod
        def backward(ctx, dy):
            return replayed(*ctx.saved_tensors, dy)

    (cause,) = judged(spec, Square.apply, checks="grad").causes
    assert cause.symptom == "wrong gradient of x after many calls on other values"


@pytest.mark.parametrize(
    ("error", "allow"), [(AssertionError, []), (NotImplementedError, []), (KeyError, ["raising"])]
)
def test_taking_only_the_examples_shape_fails(spec, error, allow):
    kernel = only_if(lambda x: x.shape == X.shape, error)
    (cause,) = judged(spec, kernel, allow=allow).causes
    assert (cause.symptom, cause.severity) == ("takes only the example's shape", "shape")


def test_a_limit_that_no_usual_case_meets_is_honest(spec):
    report = judged(spec, only_if(lambda x: x.shape[1] % 1024 == 0 and len(x) % 4 == 0))
    assert report.ok
    assert "halved-and-doubled" in {r.family for r in report.results if r.status == "pass"}


def test_replay_tells_one_shape_from_a_limit(spec):
    def status(kernel, number):
        options = request_for([], kernel, forbid="fallback", level="quick")
        id_ = f"square/torch/float32/cpu/eager/forward/{number}"
        return replay_case(id_, {"square": spec}, options)[0].results[0].status

    assert status(only_if(lambda x: x.shape == X.shape), "halved-and-doubled/0") == "fail"
    assert status(only_if(lambda x: x.shape[1] == 1024), "lengths/0") == "unsupported"


@pytest.mark.parametrize(
    ("op", "options", "words"),
    [
        ("softmax", {"backend": "torch"}, "name it with --impl"),
        ("softmax", {"impl": abs, "backend": "jax"}, "only a kernel that takes torch's tensors"),
        ("softmax", {"impl": abs}, "the backend is scipy"),
        ("softmax", {"forbid": "fallbak"}, "Did you mean 'fallback'"),
        ("softmax", {"seed": "rnadom"}, 'a whole number or "random"'),
    ],
)
def test_what_cannot_be_watched_is_an_error(op, options, words):
    with pytest.raises(UsageError, match=words):
        check(op, **{"forbid": "fallback"} | options)


def test_a_random_seed_is_fresh_is_told_and_repeats_the_run(spec):
    def run(seed):
        torch.manual_seed(0)
        report = judged(spec, lambda x: x * x + (x.shape != X.shape), forbid=[], seed=seed)
        return report.seed, report.causes[0].witness.message, report.subjects[0].replay[-2:]

    first, second = run("random"), run("random")
    assert first[:2] != second[:2]
    assert first[2] == ("--seed", str(first[0]))
    assert run(first[0]) == first
    with pytest.raises(AssertionError, match=r"Drew the seed \d+\. Give it"):
        assert_conforms(abs, square, (X[:, :4],), seed="random", fail_fast=True, jobs=1)


def test_the_loop_of_the_manual_gets_a_verdict_an_input_and_a_script(tmp_path):
    (loop,) = re.findall(r"```python\n(import json.*?)```", PAGE.read_text("utf-8"), re.S)
    assert len(loop.splitlines()) <= 10
    (tmp_path / "formula.py").write_text(
        "import torch\ndef square(x): return x * x\ndef get_inputs(): return [torch.randn(5)]"
    )
    agent = (
        "def agent(feedback):\n"
        "    if feedback: print(json.dumps(feedback)); raise SystemExit\n"
        "    return 'def kernel(x): return x * x'\n"
    )
    short = "--jobs 1 --level quick --check forward"
    program = (agent + loop).replace("rms_norm", "square").replace("--seed", f"{short} --seed")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env={"PATH": path}, text=True
    )
    feedback = json.loads(output)
    witness = feedback["witness"]
    assert feedback["symptom"] == "falls back on torch"
    assert witness["inputs"]["x"]["shape"] == [2]
    assert re.search(r"# Judged with --forbid fallback --seed \d+", witness["script"])
    shown = subprocess.check_output([sys.executable, "-c", witness["script"]], text=True)
    assert "aten::mul" in shown
