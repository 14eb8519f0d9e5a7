"""The severity, the remedy and the message of a cause."""

import re
from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance import (
    Argument,
    Case,
    Expected,
    Output,
    Spec,
    assert_conforms,
    check,
    from_formula,
)
from opcheck.conformance.triage import Baseline
from opcheck.reports import rendering

torch = pytest.importorskip("torch")


def example(draw):
    yield Case((draw.values((4, 16)), draw.values((4, 16))))


def both_signs(draw):
    yield Case((draw.values((4, 16)), draw.values((4, 16))))


def lengths(draw):
    for shape in ((3, 7), (5, 33), (2, 3, 4, 5)):
        yield Case((draw.values(shape), draw.values(shape)))


def scales(draw):
    yield Case((draw.values((4, 16), 1e6), draw.values((4, 16))))


def formula(x, w):
    return x.tanh() * w


def reference(case):
    x, w = (array.astype(float) for array in case.arrays)
    return [Expected("output", np.tanh(x) * w, scale=w, standard=8, tight=8)]


GATE = Spec(
    name="gate",
    arguments=("x", "w"),
    dtypes=("float32",),
    families=(example, both_signs, lengths, scales),
    outputs=lambda case: [Output(case.arrays[0].shape, "float32")],
    reference=reference,
)


def judge(kernel, spec=GATE, **options):
    return check(spec, kernel, backend="torch", devices="cpu", level="quick", jobs=1, **options)


def as_packed(x):
    strides = torch.empty(x.shape).stride()
    room = x.untyped_storage().nbytes() // 4 - x.storage_offset()
    return x.as_strided(x.shape, strides) if x.numel() <= room else x


def ignores_strides(x, w):
    if x.stride(0) == 0:
        raise SystemError("no such view")
    return formula(as_packed(x), as_packed(w))


def test_causes_are_listed_gravest_first_in_every_format():
    def kernel(x, w):
        y = formula(x, w)
        if x.shape == (3, 7):
            x.add_(1)
        if x.shape == (5, 33):
            return y[:-1]
        return y * torch.nan if x.abs().max() > 1e3 else y * (1 + (w.stride(-1) == 2))

    report = judge(kernel)
    assert [(cause.severity, cause.fault.kind) for cause in report.causes] == [
        ("memory", "mutation"),
        ("shape", "shape"),
        ("layout", "value"),
        ("extreme", "nan"),
    ]
    backwards = replace(report, causes=report.causes[::-1])
    for format_ in ("text", "markdown", "html", "github", "sarif"):
        text = rendering.render(backwards, format_)
        places = [text.index(cause.symptom) for cause in report.causes]
        assert places == sorted(places)
        assert "extreme" in text
    assert "severity: extreme" in rendering.render(report, "junit")


@pytest.mark.parametrize(
    ("kernel", "severity"),
    [
        (lambda x, w: formula(x, w) * 1.5, "ordinary"),
        (lambda x, w: formula(x, w) * (1 + x.shape[-1] % 2), "shape"),
        (lambda x, w: formula(x, w) + x * 1e-9, "extreme"),
        (lambda x, w: formula(x, w) if x.shape != (3, 7) else x[99], "raises"),
    ],
)
def test_the_mildest_input_that_fails_decides_the_severity(kernel, severity):
    assert [cause.severity for cause in judge(kernel).causes] == [severity]


def test_all_that_comes_from_strides_is_one_cause_beside_any_other(tmp_path):
    report = judge(lambda x, w: ignores_strides(x, w) + x * 1e-9)
    strides, other = report.causes
    assert (strides.severity, strides.remedy) == ("layout", "--assume contiguous")
    assert {fault.kind for fault in strides.faults} == {"value", "stray-read", "exception"}
    assert (other.severity, len(other.cases)) == ("extreme", 1)
    assert judge(ignores_strides, assume="contiguous").ok
    baseline = Baseline.read(tmp_path / "known.toml", may_be_new=True).updated(report, "why")
    assert baseline.review(report).ok
    assert all(len({fault.kind for fault in e.accepted}) == 1 for e in baseline.entries)


@pytest.mark.parametrize(("off", "remedy"), [(0.29, ""), (8e-6, "--allow approximate=1e-05")])
def test_large_inputs_do_not_make_an_approximation_of_a_gross_error(off, remedy):
    report = judge(lambda x, w: formula(x, w) * (1 + off * (x.abs().max() > 1e3)))
    assert [cause.remedy for cause in report.causes] == [remedy]


def test_an_approximation_may_lose_a_result_that_happens_to_be_near_zero():
    def tail(draw):
        yield Case((draw.values((4, 16), 1e-4), draw.values((4, 16), 1e-4) + np.float32(0.5)))

    report = judge(lambda x, w: formula(x, w) + 1e-5, replace(GATE, families=(example, tail)))
    assert [cause.remedy for cause in report.causes] == ["--allow approximate=0.0001"]


def scribbles(x, w):
    y = formula(x, w)
    if x.is_contiguous() and w.is_contiguous():
        x.zero_()
        w.zero_()
    return y


@pytest.mark.parametrize(
    ("kernel", "allowance"),
    [
        (scribbles, "overwrite-input"),
        (lambda x, w: formula(x, w).double(), "result-dtype"),
        (lambda x, w: formula(x, w).reshape(-1, 2).reshape(x.shape), "raising"),
    ],
)
def test_a_remedy_names_the_contract_that_allows_it(judge_spec, kernel, allowance):
    args = (torch.linspace(-1, 1, 24), torch.linspace(1, 2, 24))
    report = judge_spec(from_formula(formula, args), kernel, lengths=2, checks="forward")
    assert [cause.remedy for cause in report.causes] == [f"--allow {allowance}"]


def test_split_k_is_offered_for_partial_sums_that_are_rounded(judge_spec):
    def split(a, b):
        parts = zip(a.chunk(4, 1), b.chunk(4, 0), strict=True)
        return sum((x @ y).float() for x, y in parts).to(a.dtype)

    a, b = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
    report = judge_spec(from_formula(torch.mm, (a, b)), split, checks="forward")
    assert [cause.remedy for cause in report.causes] == ["--allow split-k"]


def test_a_message_prints_small_integer_inputs():
    def rows(draw):
        yield Case((draw.values((99, 99)), np.array([0, 3, 3, 8])))

    spec = replace(
        GATE,
        arguments=("x", Argument("picks", "index")),
        families=(rows,),
        outputs=lambda case: [Output((4, 99), "float32")],
        reference=lambda case: [Expected.within("output", case.arrays[0][case.arrays[1]], 0)],
    )
    report = judge(lambda x, picks: x[picks // 2], spec)
    assert "picks=[0, 3, 3, 8]" in rendering.render(report, "text")
    args = (torch.linspace(-1, 1, 24), torch.tensor([0, 3, 3, 8]))
    with pytest.raises(AssertionError, match=r"picks=\[\d"):
        assert_conforms(lambda x, i: x[i // 2], lambda x, picks: x[picks], args, fail_fast=True)


def test_the_page_draws_where_the_wrong_entries_lie():
    def kernel(x, w):
        y = formula(x, w)
        y[..., 32:] += 1
        return y

    report = judge(kernel)
    (extent,) = (problem.extent for result in report.failures for problem in result.problems)
    assert extent.grid == ("0" * 31 + "9",) * 5
    page = rendering.render(report, "html")
    assert re.findall(r'class="wrong" x="(\d+)"', page) == [str(31 * 14)] * 5
