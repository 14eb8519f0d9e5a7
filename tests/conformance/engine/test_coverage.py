"""What a run says of its own strength, on specs whose bounds are given by hand."""

import json
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest

from opcheck.conformance import (
    Bound,
    Case,
    CaveatWarning,
    Expected,
    Gradient,
    Measure,
    Output,
    Spec,
    Undecided,
    UsageError,
    assert_conforms,
    check,
    from_formula,
)
from opcheck.conformance.api import request_of
from opcheck.conformance.bounds import resolution
from opcheck.conformance.model import caveats
from opcheck.conformance.runner import run
from opcheck.reports import rendering, storage


def plain(draw):
    for shape in ((5, 19), (4, 16)):
        yield Case((draw.values(shape),))


def unusual(draw):
    yield Case((draw.values((1, 1)),))
    yield Case((draw.values((1, 40)),))
    yield Case((draw.values((3, 9), 1e6),))


def spec_with(reference, families=(plain, unusual), **fields):
    return Spec(
        name="double",
        arguments=("x",),
        dtypes=("float32",),
        families=families,
        outputs=lambda case: [Output(case.arrays[0].shape, "float32")],
        reference=lambda case: reference(case.arrays[0].astype(float)),
        **fields,
    )


def within(share, **fields):
    return lambda x: [replace(Expected.within("output", 2 * x, share * abs(2 * x)), **fields)]


OPTIONS = {"backend": "scipy", "devices": "cpu", "level": "quick", "jobs": 1}


def double(x):
    return 2 * x


def report_of(spec, kernel=double, **options):
    """Also where `check` raises."""
    return run(request_of(spec, kernel, OPTIONS | options))


def test_the_resolution_is_the_least_error_that_fails():
    spec = spec_with(within(1e-3), (plain,))
    report = check(spec, double, **OPTIONS)
    assert report.coverage.resolution == {"output": pytest.approx(1e-3)}
    assert rendering.verdict_line(report).startswith("PASS")
    assert "resolution 0.1%" in rendering.verdict_line(report)
    assert caveats(report) == []
    assert check(spec, lambda x: 2 * x * np.float32(1.0009), **OPTIONS).ok
    assert not check(spec, lambda x: 2 * x * np.float32(1.0011), **OPTIONS).ok


def test_what_the_contract_adds_makes_it_coarser():
    report = report_of(spec_with(within(1e-3)), allow="approximate=0.02")
    assert report.coverage.resolution["output"] == pytest.approx(1e-3 + 0.02 * 1.5)
    assert "The resolution of the float32 output is 3.1%" in caveats(report)[0]


def test_a_narrower_result_is_resolved_no_finer_than_its_dtype():
    report = report_of(
        spec_with(within(1e-6)), lambda x: (2 * x).astype("float16"), allow="result-dtype"
    )
    assert 2**-11 <= report.coverage.resolution["output"] < 2**-9


def test_a_bound_that_is_tight_on_unusual_input_alone_gives_no_pass():
    def reference(x):
        is_unusual = len(x) == 1 or x.max() > 1
        return within(1e-6 if is_unusual else 1e24, lost_at="mm at model.py:12")(x)

    with pytest.raises(UsageError, match=r"zeros would pass .* output .* mm at model\.py:12"):
        check(spec_with(reference), double, **OPTIONS)
    report = report_of(spec_with(reference))
    assert rendering.verdict_line(report).startswith("INCOMPLETE")
    assert rendering.exit_status(storage.read(storage.to_json(report).encode())) == 2
    for format_ in ("text", "markdown", "html", "junit", "sarif", "github"):
        assert "zeros would pass" in rendering.render(report, format_)
    assert check(spec_with(reference), lambda x: 3 * x, **OPTIONS).failures


def test_an_infinite_bound_is_incomplete_and_counted_as_free():
    report = report_of(spec_with(within(np.inf)))
    assert rendering.verdict_line(report).startswith("INCOMPLETE")
    assert report.coverage.free == 1


def test_free_entries_and_torchs_own_are_counted_once_and_stored():
    def reference(x):
        allowed = np.where(np.arange(len(x))[:, None] == 0, np.inf, 1e-6 * abs(x))
        return [replace(Expected.within("output", 2 * x, allowed), torch_outside=3)]

    report = report_of(spec_with(reference, (plain,)))
    coverage = report.coverage
    assert (coverage.free, coverage.torch_outside) == ((19 + 16) / (95 + 64), 6)
    assert [line.split()[0] for line in caveats(report)] == ["Any", "torch's"]
    text = storage.to_json(report)
    assert json.loads(text)["coverage"]["resolution"] == {"output": pytest.approx(5e-7)}
    assert storage.read(text.encode()).coverage == coverage


@dataclass
class Joint:
    resolution: float


X = np.linspace(1, 2, 64)
ONE_HELD = np.where(np.arange(10**5) == 777, 1e-3, np.inf)


@pytest.mark.parametrize(
    ("expected", "dtype", "least"),
    [
        (Expected("y", X, scale=X, standard=8, tight=1), "float32", 8 * 2.0**-23),
        (replace(Expected.within("y", X, 4 * X), joint=Joint(0.03)), "float32", 0.03),
        (Expected.within("y", np.arange(9), 0), "int64", 0),
        (replace(Expected.within("y", np.ones(9), 0), rivals=np.zeros((1, 9))), "int64", 1),
        (Expected.within("y", 0 * X, 1e-7), "float32", None),
        (Expected.within("y", 0 * X, np.inf), "float32", np.inf),
        (Expected.within("y", 1e-17 * X, 1e-7), "float32", None),  # Zero, but for float64's noise.
        (Expected.within("y", 1e-9 * X, 6e-8), "float16", None),  # Zero is the nearest number.
        (Expected.within("y", 1e-12 * X, 1e-11 * X), "float32", 10),
        (Expected.within("y", X, 1e24 * X), "float32", 1e24),
        (Expected.within("y", np.ones(10**5), ONE_HELD), "float32", 1e-3),
    ],
)
def test_the_resolution_of_data(expected, dtype, least):
    with np.errstate(all="ignore"):
        found = resolution.of_data(expected, dtype, "standard", [X.astype("float32")])
    assert found.resolution == (least and pytest.approx(least))


@pytest.mark.parametrize(("bound", "least"), [(1e-4, 1e-4), (2, np.inf)])
def test_a_judge_is_probed_for_its_resolution(bound, least):
    def reference(x):
        def judge(y):
            error = np.linalg.norm(y - 2 * x) / np.linalg.norm(2 * x)
            return [Measure("residual", error, Bound(bound, bound))]

        return judge

    report = report_of(spec_with(reference))
    assert report.coverage.resolution == {"output": pytest.approx(least)}
    assert report.ok == (least < 1)


def undecided(is_so):
    def reference(x):
        if is_so(x):
            raise Undecided("rounding decides its shape")
        return within(1e-6)(x)

    return spec_with(reference)


def test_an_undecided_case_is_dropped_whatever_shape_comes_of_it():
    def kernel(x):
        return 2 * x[:-1] if len(x) == 5 else 2 * x

    report = report_of(undecided(lambda x: len(x) == 5), kernel)
    (dropped,) = (result for result in report.results if result.dropped)
    assert (report.ok, report.coverage.dropped, dropped.status) == (True, 1, "unsupported")
    assert "1 dropped" in rendering.verdict_line(report)
    assert "rounding decides its shape" in caveats(report)[0]
    decided = report_of(undecided(lambda x: len(x) == 3), kernel)
    assert [cause.symptom for cause in decided.causes] == ["wrong shape of the output"]


def test_a_fault_that_needs_no_reference_fails_an_undecided_case():
    def kernel(x):
        return np.multiply(x, 2, out=x).copy() if len(x) == 5 else 2 * x

    report = report_of(undecided(lambda x: len(x) == 5), kernel)
    assert [cause.symptom for cause in report.causes] == ["changes its input x"]


def test_with_every_ordinary_case_dropped_there_is_no_pass():
    with pytest.raises(UsageError, match="every ordinary case was dropped"):
        check(undecided(lambda x: len(x) > 3), double, **OPTIONS)


def test_a_gradient_has_a_resolution_of_its_own(judge, product):
    def loose(case, weights):
        of_x, of_w = product.gradient.reference(case, weights)
        return [of_x, replace(of_w, standard=1e9)]

    with pytest.raises(UsageError, match="float32 gradient of w") as raised:
        judge(lambda x, w: x * x * w, replace(product, gradient=Gradient(reference=loose)))
    assert "gradient of x" not in str(raised.value)


def test_cases_that_a_formula_gives_up_are_counted_for_each_kernel():
    torch = pytest.importorskip("torch")
    spec = from_formula(torch.exp, (torch.linspace(-1, 1, 24).view(4, 6),))
    families = tuple(f for f in spec.families if f.__name__ in ("example", "offsets"))
    spec = replace(spec, families=families)
    for _ in range(2):  # exp overflows at the offsets 4096 and 200.
        assert check(spec, torch.exp, checks="forward", level="quick").coverage.dropped == 2


def test_a_pass_with_caveats_gives_one_warning_and_a_clean_one_none():
    torch = pytest.importorskip("torch")
    example = (torch.linspace(-1, 1, 24),)

    def forward_only(x):
        assert len(x) != 17, "not this length"
        return 2 * x.detach().clone()

    with warnings.catch_warnings(action="error", category=CaveatWarning):
        assert_conforms(double, double, example, level="quick")
    with pytest.warns(CaveatWarning, match="no backward pass.*not this length") as seen:
        assert_conforms(forward_only, double, example, level="quick")
    assert [w.filename for w in seen if w.category is CaveatWarning] == [__file__]
