"""An operator and a function as pytest tests: one for each dtype, device, mode and check."""

import os
import shlex
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Unpack

import pytest

from opcheck.conformance import backends
from opcheck.conformance.api import Options, request_of, run_against
from opcheck.conformance.engine.placement import placed
from opcheck.conformance.engine.refusals import gaps
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.variations.batches import verdicts as batches
from opcheck.conformance.engine.variations.choice import has_check
from opcheck.conformance.files import printable, printable_lines
from opcheck.conformance.model import (
    RANDOM_SEED,
    USUAL_CHECKS,
    Report,
    Result,
    Spec,
    UsageError,
    gravest_first,
    seed_of,
    unresolved,
)
from opcheck.conformance.operators import is_built_in
from opcheck.conformance.testing.plugin import DRAWN, LEFT_OUT


class _Cell(NamedTuple):
    dtype: str
    device: str
    mode: str
    check: str


def conformance_tests(
    op: str | Spec, impl: str | Callable[..., Any] | None = None, **options: Unpack[Options]
) -> Callable[..., None]:
    """A parametrised test function: give it a name that pytest collects.

        test_i0 = conformance_tests("i0", my_i0, backend="torch")

    The arguments are those of `check`. Failures that the baseline accepts are expected failures,
    and a cell that is unsupported or unavailable is skipped.
    """
    asked, baseline = (
        replace(request_of(op, impl, options), require_devices=False, keeps_suites=True),
        options.get("baseline"),
    )
    with suppress(UsageError):  # The tests will meet it too, and fail.
        asked = placed(asked)
    suite = _Suite(asked, Path(baseline).absolute() if baseline else None, options.get("seed", 0))

    @pytest.mark.parametrize("cell", suite.cells, ids="-".join)
    def test(request: pytest.FixtureRequest, cell: _Cell) -> None:
        suite.judge(request, cell)

    test.__doc__ = f"{asked.specs[0].signature} agrees with its exact value."
    return test


class _Suite:
    """The first test to start runs all the selected cells, which share their references."""

    def __init__(self, asked: Request, baseline: Path | None, seed: int | str) -> None:
        (spec,) = asked.specs
        self.cells = [
            _Cell(dtype, cell.device, cell.mode, cell.check)
            for dtype in asked.dtypes_of(spec)
            for cell in asked.cells
            if has_check(spec, dtype, cell.check)
        ]
        if not self.cells:
            raise UsageError(
                f"nothing to check: {spec.name} has no {' or '.join(asked.checks)} check"
            )
        self._asked, self._baseline = asked, baseline
        self._seed, self._drawn = seed, seed_of(RANDOM_SEED)
        self._outcomes: dict[tuple[_Cell, ...], Report | str] = {}

    def judge(self, request: pytest.FixtureRequest, cell: _Cell) -> None:
        framework = backends.BACKENDS[self._asked.backend_names[0]].framework
        if not backends.is_installed(framework):
            pytest.skip(f"unavailable: {backends.not_installed(framework)}")
        report = self._report(request.config, self._selected(request, cell))
        if self._seed_in(request.config) == RANDOM_SEED:
            drawn = f"drew the seed {report.seed} for {self._asked.specs[0].name}"
            request.node.user_properties.append((DRAWN, drawn))
        results = [r for r in report.results if (r.dtype, r.device, r.mode, r.check) == cell]
        left_out = Counter(printable(f"{r.status}: {r.message}") for r in results if not r.ran)
        has_failed = any(result.status == "fail" for result in results)
        lost = [x for x in report.coverage.lost if (x.dtype, x.check) == (cell.dtype, cell.check)]
        if lost and not has_failed and any(r.strictness or r.dropped for r in results):
            _fail("\n".join(f"INCOMPLETE: {unresolved(one)}" for one in lost))
        if not any(result.ran for result in results):
            self._require_some_support(request.config, report, cell)
            pytest.skip("; ".join(list(left_out)[:3]) or "no case falls in this cell")
        for reason, count in left_out.items():
            request.node.user_properties.append((LEFT_OUT, f"{count} of {results[0].op}, {reason}"))
        if has_failed:
            _fail(_explain(report, results))
        own = [r for r in report.results if (r.dtype, r.device) == (cell.dtype, cell.device)]
        is_asked = cell.mode == "eager" or all(other.mode != "eager" for other in self.cells)
        if is_asked and cell.check in USUAL_CHECKS and (gap := batches.unchecked(self._asked, own)):
            _fail(f"INCOMPLETE: {gap[0]}")
        if known := dict.fromkeys(p.symptom for result in results for p in result.problems):
            pytest.xfail(printable(f"known: {'; '.join(known)}"))

    def _seed_in(self, config: pytest.Config) -> int | str:
        seed: int | str | None = config.getoption("opcheck_seed", None)
        return self._seed if seed is None else seed

    def _selected(self, request: pytest.FixtureRequest, cell: _Cell) -> list[_Cell]:
        items = (i for i in request.session.items if isinstance(i, pytest.Function))
        chosen = {i.callspec.params["cell"] for i in items if i.function is request.function}
        # Each of pytest-xdist's workers sees every test, and is sent only some.
        shared = hasattr(request.config, "workerinput")
        return [c for c in self.cells if c in chosen and (not shared or c.dtype == cell.dtype)]

    def _require_some_support(self, config: pytest.Config, report: Report, cell: _Cell) -> None:
        """Declining every case, or a dtype or check that was named, would leave the run green."""
        asked = self._asked
        named = replace(
            asked,
            dtypes=[cell.dtype] if asked.dtypes else [],
            devices=[],
            modes=[cell.mode] if asked.modes else [],
            checks=[c for c in asked.checks if c in (cell.check, "forward")],
            require_devices=True,
        )

        def missing(run: Report) -> tuple[str, ...]:
            absent = {result.device for result in run.results if result.status == "unavailable"}
            tried = any(result.device not in absent for result in run.results)
            return gaps.unchecked(named, run.results) if tried else ()

        if missing(report) and (whole := missing(self._report(config, self.cells))):
            _fail("\n".join(whole))

    def _report(self, config: pytest.Config, cells: Sequence[_Cell]) -> Report:
        key = tuple(cells)
        if key not in self._outcomes:
            try:
                self._outcomes[key] = self._run(config, cells)
            except UsageError as error:
                self._outcomes[key] = str(error)
        outcome = self._outcomes[key]
        if isinstance(outcome, str):
            _fail(outcome)
        return outcome

    def _run(self, config: pytest.Config, cells: Sequence[_Cell]) -> Report:
        dtypes, devices, modes, checks = (
            list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True)
        )
        seed = self._seed_in(config)
        request = replace(
            self._asked,
            dtypes=dtypes,
            devices=devices,
            modes=modes,
            checks=checks,
            level=config.getoption("opcheck_level", None) or self._asked.level,
            seed=self._drawn if seed == RANDOM_SEED else seed_of(seed),
            spec_files=_home_of(self._asked.specs[0]),
        )
        report = run_against(request, self._baseline)
        for entry in report.stale:
            warnings.warn(f"No longer fails, so its baseline entry can go: {entry}", stacklevel=1)
        return report


def _fail(message: str) -> NoReturn:
    pytest.fail(printable_lines(message), pytrace=False)


def _home_of(spec: Spec) -> list[str]:
    """The file for `opcheck replay --spec`. A module enters sys.modules after its importer."""
    for module in () if is_built_in(spec) else reversed(list(sys.modules.values())):
        names = getattr(module, "__dict__", {})
        specs = (x for x in list(names.values()) if type(x) is Spec)
        # A run may have a copy of a formula's spec, less some gradients.
        found = (x is spec or (x.formula is not None and x.formula is spec.formula) for x in specs)
        if names.get("__file__") and any(found):
            return [os.path.relpath(names["__file__"])]
    return []


def _explain(report: Report, results: Sequence[Result]) -> str:
    """Each symptom in this cell once, with a case that shows it."""
    failing: dict[str, list[tuple[Result, str]]] = {}
    for result in results:
        for problem in result.problems:
            if not problem.known:
                failing.setdefault(problem.symptom, []).append((result, problem.message))
    lines = []
    ids = {result.id for result in results}
    causes = (cause for cause in report.causes if not ids.isdisjoint(cause.cases))
    in_order = [fault.symptom for cause in gravest_first(causes) for fault in cause.faults]
    for symptom in (one for one in dict.fromkeys([*in_order, *failing]) if one in failing):
        cases = failing[symptom]
        result, message = cases[0]
        families = ", ".join(dict.fromkeys(case.family for case, _ in cases))
        replay = shlex.join(["opcheck", "replay", result.id, *report.subjects[0].replay])
        lines += [f"{symptom} in {len(cases)} of {len(results)} cases ({families})"]
        integers = result.witness.integers if result.witness else ""
        lines += [f"  {line}" for line in (integers, message, replay) if line]
    return "\n".join(lines)
