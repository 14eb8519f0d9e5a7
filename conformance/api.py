"""Conformance from Python."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from opcheck.conformance.apis import api_spec, with_own_parameters
from opcheck.conformance.engine.request import Request
from opcheck.conformance.files import suggest
from opcheck.conformance.model import (
    RANDOM_SEED,
    CaveatWarning,
    Level,
    Report,
    Spec,
    UsageError,
    advice,
    caveats,
    framework_of,
    validated,
    why_unchecked,
)
from opcheck.conformance.operators import built_in, find_spec
from opcheck.conformance.registry import formula_spec, is_formula, request_for
from opcheck.conformance.runner import run
from opcheck.conformance.triage import Baseline


class Options(TypedDict, total=False):
    """They mean what the options of `opcheck run` mean, and have the same defaults."""

    backend: str | None
    dtypes: Sequence[str]
    devices: Sequence[str]
    modes: Sequence[str]
    checks: Sequence[str]
    level: Level
    bounds: str | None
    seed: int | Literal["random"]
    jobs: int | None
    timeout: float | None
    baseline: str | Path | None
    allow: str | Sequence[str]
    assume: str | Sequence[str]
    forbid: str | Sequence[str]
    deterministic: bool
    batch_invariant: bool
    fail_fast: bool
    shape: str | Mapping[str, Sequence[int]] | Sequence[str | Mapping[str, Sequence[int]]]
    scratch: str | Sequence[str]


def check(
    op: str | Spec, impl: str | Callable[..., Any] | None = None, **options: Unpack[Options]
) -> Report:
    """Judge `impl`, or else the backend's own operator, and return the report.

    A faulty kernel is not an exception: see `report.ok`. `UsageError` says that the request was
    wrong, or that something which it names was not checked.
    """
    request = with_own_parameters(request_of(op, impl, options))
    is_reusable = options.get("seed") != RANDOM_SEED
    return _checked(replace(request, keeps_suites=is_reusable), options)


def _checked(request: Request, options: Options) -> Report:
    report = run_against(request, options.get("baseline"))
    if not report.failures and (reason := why_unchecked(report)):
        raise UsageError(reason)
    return report


def assert_conforms(
    kernel: str | Callable[..., Any],
    formula: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    init: Sequence[Any] = (),
    shapes: Iterable[Mapping[str, tuple[int, ...]]] = (),
    fixed: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float] | Literal["example"]] | None = None,
    params: Mapping[str, Sequence[Any]] | None = None,
    differentiate: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Judge a kernel against its plain formula, on cases made from one example.

    Raises `AssertionError` with the causes of failure, or returns the report. The options are those
    of `from_formula` and of `check`. By default it runs eagerly, in the example's framework and
    dtype, and on its device.
    """
    __tracebackhide__ = True
    from opcheck.conformance.specs.formulas import from_formula

    spec = from_formula(
        formula,
        args,
        kwargs,
        name=name,
        init=init,
        shapes=shapes,
        fixed=fixed,
        ranges=ranges,
        params=params,
        differentiate=differentiate,
        scratch=options.pop("scratch", ()),
    )
    request = request_of(spec, kernel, options)
    report = _checked(request, options)
    if not report.ok:
        raise AssertionError(_explain(report))
    if lines := [*caveats(report), *request.specs[0].notes]:
        subject = report.subjects[0]
        heading = f"{subject.impl} passes against {subject.op}, with caveats:"
        text = _as_text([heading, *(f"  {line}" for line in lines)])
        warnings.warn(text, CaveatWarning, stacklevel=2)
    return report


def _explain(report: Report) -> str:
    ran = sum(result.ran for result in report.results)
    subject = report.subjects[0]
    lines = [f"{subject.impl} fails {len(report.failures)} of {ran} checks against {subject.op}"]
    for cause in (cause for cause in report.causes if not cause.known):
        reach = f"{cause.description} [{cause.severity}]"
        params = "".join(f", {name}={value!r}" for name, value in cause.witness.params.items())
        lines += [
            "",
            f"{cause.symptom} in {len(cause.cases)}: {reach}",
        ]
        details = [
            *(f"also: {symptom}" for symptom in cause.also),
            cause.witness.forms + params,
            cause.witness.integers,
            cause.witness.message,
            *advice(cause),
        ]
        lines += [f"  {line}" for line in details if line]
    return _as_text([*lines, *report.unchecked, *report.notes])


def _as_text(lines: Sequence[str]) -> str:
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def request_of(op: str | Spec, impl: str | Callable[..., Any] | None, options: Options) -> Request:
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"unexpected keyword argument '{name}'. {suggest(name, Options.__optional_keys__)}"
        )
    scratch = options.get("scratch", ())
    if scratch and (isinstance(op, Spec) or not is_formula(op)):
        raise UsageError(
            "scratch goes with a formula: give it to from_formula, or name FILE.py:FORMULA"
        )
    spec = (
        validated(op)
        if isinstance(op, Spec)
        else formula_spec(op, scratch=scratch)
        if is_formula(op)
        else api_spec(op)
        if framework_of(op)
        else find_spec(op, built_in())
    )
    own = ("backend", "baseline", "scratch")
    choices = {name: value for name, value in options.items() if name not in own}
    return request_for(
        [spec], impl, backends=list(filter(None, [options.get("backend")])), **choices
    )


def run_against(request: Request, baseline: str | Path | None) -> Report:
    return run(request, review=Baseline.read(Path(baseline)).review if baseline else None)
