"""One case as a unit test for Paddle: its inputs and its exact results, written out."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.authoring.unit_tests.trial import trial_of
from opcheck.conformance.bounds.wide import magnitudes
from opcheck.conformance.engine.references import References
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.variations.sequences import SomeGradients
from opcheck.conformance.engine.variations.tiling import Tiled
from opcheck.conformance.model import (
    Call,
    Case,
    CaseId,
    Cause,
    Dtype,
    Expected,
    Measure,
    Outcome,
    Output,
    Problem,
    Spec,
    Undecided,
    UsageError,
    is_inexact,
)
from opcheck.conformance.model.arrays import literals
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.triage import shrink
from opcheck.conformance.triage.replay import Replayed, replayed
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.process import WorkerError

_MOST_ENTRIES = 100_000
_TEST = '''\
{comment}

{imports}

{definition}


class {class_name}(unittest.TestCase):
    def setUp(self):
        paddle.disable_static()

    def check(self, tensor, shape, dtype, exact=None, allowed=0, entries=slice(None)):
        """Each of these entries lies within its allowed distance of the exact value."""
        self.assertEqual((tuple(tensor.shape), tensor.dtype), (shape, getattr(paddle, dtype)))
        if exact is None:
            return
        got = (tensor.astype("float32") if dtype == "bfloat16" else tensor).numpy()
        got, exact = got.ravel()[entries], exact.ravel()
        is_right = (got == exact) | (np.isnan(got) & np.isnan(exact))
        if got.dtype.kind in "fc" or np.any(allowed):
            with np.errstate(all="ignore"):
                is_right |= np.isinf(allowed) | (np.abs(got - exact * 1.0) <= allowed)
        self.assertTrue(is_right.all(), f"got {{got[~is_right]}}, not {{exact[~is_right]}}")

    def {test_name}(self):
{body}


if __name__ == "__main__":
    unittest.main()
'''


@dataclass(frozen=True)
class _Entries:
    """Some or all entries of one result."""

    exact: Array
    allowed: Array
    places: Sequence[int] | None = None

    @property
    def source(self) -> str:
        with np.errstate(all="ignore"):  # Two digits, rounded up.
            allowed = np.array([float(f"{1.06 * x:.1e}") for x in self.allowed.ravel()])
        is_one = allowed.size and (allowed == allowed[0]).all()
        parts = [self.exact, allowed[0, ...] if is_one else allowed]
        places = [] if self.places is None else [str(list(self.places))]
        return "".join(f",\n    {part}" for part in [*map(literals.to_source, parts), *places])


def regression_test(case_id: str, specs: Mapping[str, Spec], options: Request) -> str:
    """It has been run: it fails if the case does, and else it passes."""
    if (backend := CaseId.parse(case_id).backend) != "paddle":
        raise UsageError(f"--test writes a test for Paddle. For {backend}, give --script.")
    with replayed(case_id, specs, options) as run:
        if not run.result.ran:
            raise UsageError(f"the case is {run.result.status}: {run.result.message}")
        names = _class_name(run.id), "test_" + re.sub(r"\W", "_", run.id.family)
        causes: Sequence[Cause | None] = run.causes
        for cause in causes or [None]:
            planned, problem = run.planned, None
            if cause:
                where = run.case_runner, run.part.task, planned, run.id.cell
                planned, problem, _ = shrink.shrunk(*where, cause)
                problem = problem or Problem(cause.fault, cause.witness.message)
            source = _source(run, planned, problem, *names)
            with trial_of(source) as trial:
                failure = trial.failure(*names)
            if bool(failure) == bool(cause):
                return source
    if failure:
        raise UsageError(f"the case passes, and opcheck's test of it would not: {failure[:300]}")
    raise UsageError(
        f"a test of its entries would not show this fault ({run.causes[0].symptom}). Give --script."
    )


def _class_name(id_: CaseId) -> str:
    words = re.findall("[A-Za-z0-9]+", f"{id_.op.removeprefix('paddle.')} {id_.dtype} {id_.check}")
    return "Test" + "".join(map(str.capitalize, words))


def _source(
    run: Replayed, planned: PlannedCase, problem: Problem | None, class_name: str, test_name: str
) -> str:
    if planned.case.size > _MOST_ENTRIES:
        raise UsageError(f"its inputs have {planned.case.size:,} entries, too many to write out")
    task = run.part.task
    parts = shrink.reproduction_of(run.case_runner, task, planned, run.id, problem)
    if parts is None:
        raise UsageError("the worker died before it could write the test; try again")
    call = task.call(task.candidates[0], run.id.cell, planned)
    steps = list(parts.steps)
    if not planned.valid:
        steps = ["with self.assertRaises(Exception):", textwrap.indent("\n".join(steps), "    ")]
    elif problem and problem.fault.kind == "mutation" and problem.fault.target in call.arguments:
        name = problem.fault.target
        unchanged = f"np.testing.assert_array_equal({name}.numpy(), before)"
        steps = [f"before = {name}.numpy().copy()", *steps, unchanged]
    elif not call.is_sparse:
        steps += ["", *_assertions(run, planned, call)]
    future = [line for line in parts.imports if "__future__" in line]
    others = [line for line in parts.imports if line not in future]
    return _TEST.format(
        comment="\n".join(parts.comment),
        imports="\n".join([*future, "import unittest", "", *others]),
        definition=parts.definition,
        class_name=class_name,
        test_name=test_name,
        body=textwrap.indent("\n".join([*parts.inputs, *steps]), " " * 8),
    )


def _assertions(run: Replayed, planned: PlannedCase, call: Call) -> Iterator[str]:
    task, variation = run.part.task, planned.variation
    subject = task.candidates[0]
    if isinstance(variation, Tiled):
        raise UsageError("its input is too large to write out. Give --script.")
    outcome = run.case_runner.attempt(task, subject, run.id.cell, planned)(call)
    case = replace(planned.case, contract=task.contract)
    try:
        outputs, gradients = run.case_runner.with_references(
            task, _exact_entries, task.spec, case, call, outcome, subject.bounds
        )
    except WorkerError as error:
        raise UsageError(f"the exact reference failed: {error.summary}") from None
    written = "".join(f", {role.name}" for role in call.roles if role.written)
    yield "outputs = list(result) if isinstance(result, (tuple, list)) else [result]"
    if written:
        yield f"outputs = [y for y in (*outputs{written}) if y is not None]"
    yield f"self.assertEqual(len(outputs), {len(call.outputs)})"
    for place, form in enumerate(call.outputs):
        yield _check(f"outputs[{place}]", form, outputs.get(place))
    if not call.cell.has_backward:
        return
    names = asked = call.of_differentiated(call.arguments)
    if isinstance(variation, SomeGradients):
        asked = [name for name in names if (name == variation.argument) == variation.is_alone]
    for place, name in enumerate(asked):
        x = call.named[name]
        got = f"paddle.zeros_like({name}) if gradients[{place}] is None else gradients[{place}]"
        yield f"gradient = {got}"
        yield _check("gradient", Output(x.shape, x.dtype.name), gradients.get(names.index(name)))


def _check(tensor: str, form: Output, entries: _Entries | None) -> str:
    values = entries.source if entries and entries.exact.size else ""
    return f'self.check({tensor}, {tuple(map(int, form.shape))}, "{form.dtype}"{values})'


def _exact_entries(
    spec: Parcel, case: Case, call: Call, outcome: Outcome, bounds: str
) -> tuple[dict[int, _Entries], dict[int, _Entries]]:
    """Of the outputs and of the gradients, by their places. Runs where references are computed."""
    check = call.cell.check
    references = References(spec.load(), case, {check: call.cotangents})

    def known(check: str, forms: Mapping[str, Output], values: Any) -> dict[int, _Entries]:
        try:
            reference = references.of(check)
        except Undecided:
            return {}
        if not callable(reference):
            pairs = zip(reference or (), forms.values(), strict=False)
            return dict(enumerate(_of_data(one, form.dtype, bounds) for one, form in pairs))
        # A judge keeps its exact values to itself, but for the worst entries of a result.
        measures = (references.measure(check, values) if values else None) or []
        found = (
            _of_measures([m for m in measures if f"{m.what} ".startswith(f"{name} ")], form, bounds)
            for name, form in forms.items()
        )
        return {place: entries for place, entries in enumerate(found) if entries}

    is_one = len(call.outputs) == 1
    outputs = {"output" if is_one else f"output {i}": y for i, y in enumerate(call.outputs)}
    gradients = {
        f"{'second ' * (check == 'grad2')}gradient of {name}": Output(x.shape, x.dtype.name)
        for name, x in call.of_differentiated(list(call.named.items()))
    }
    with np.errstate(all="ignore"):
        return (
            known("forward", outputs, outcome.outputs),
            known(check, gradients, outcome.gradients) if call.cell.has_backward else {},
        )


def _of_data(expected: Expected, dtype: str, bounds: str) -> _Entries:
    exact = _doubles(expected.exact, dtype)
    allowed = magnitudes(np.asarray(getattr(expected, bounds)))
    if expected.scale is not None:
        facts = Dtype.of(dtype)
        allowed = allowed * facts.eps * np.fmax(magnitudes(np.asarray(expected.scale)), facts.tiny)
    allowed = np.broadcast_to(allowed, exact.shape).astype(np.float64)
    others = [] if expected.rivals is None else list(expected.rivals)
    others += [] if expected.low is None else [expected.low, expected.high]
    allowed = allowed + np.nan_to_num([abs(_doubles(x, dtype) * 1.0 - exact) for x in others]).max(
        0, initial=0
    )
    places = None if expected.entries is None else np.ravel(expected.entries).tolist()
    return _held(exact, allowed, places, dtype, expected.lenient)


def _of_measures(measures: Sequence[Measure], form: Output, bounds: str) -> _Entries | None:
    points: dict[int, tuple[complex, float]] = {}
    held = [m for m in measures if getattr(m.bound, bounds) < np.inf]
    failing = [m for m in held if not m.error <= getattr(m.bound, bounds)]
    # At a pole a judge takes other values than its exact one, and does not say which.
    for m in failing or [m for m in held if np.isfinite(m.exact or 0)]:
        if m.exact is None or m.got is None or m.index is None or len(m.index) != len(form.shape):
            continue
        unit = abs(m.got - m.exact) / m.error if 0 < m.error < np.inf else np.nan
        if not unit < np.inf:
            facts = Dtype.of(form.dtype)
            unit = facts.eps * max(abs(m.exact), facts.tiny) if is_inexact(form.dtype) else 0
        place = int(np.ravel_multi_index(m.index, form.shape)) if form.shape else 0
        points[place] = m.exact, unit * getattr(m.bound, bounds)
    if not points:
        return None
    exact, allowed = zip(*points.values(), strict=True)
    return _held(_doubles(exact, form.dtype), np.array(allowed), list(points), form.dtype)


def _doubles(numbers: Any, dtype: str) -> Array:
    if not is_inexact(dtype):
        return np.asarray(numbers).astype(dtype)
    return np.asarray(numbers).astype(np.complex128 if "complex" in dtype else np.float64)


def _held(
    exact: Array, allowed: Array, places: Sequence[int] | None, dtype: str, lenient: Any = None
) -> _Entries:
    """What overflows the dtype must be infinite, and the exact value is itself rounded."""
    if is_inexact(dtype):
        is_finite = np.isfinite(exact.astype(dtype))
        exact = np.where(is_finite, exact, exact.astype(dtype).astype(exact.dtype))
        rounding = np.where(allowed > 0, np.spacing(abs(exact)), 0)
        allowed = np.where(is_finite | np.isinf(allowed) & np.isnan(exact), allowed + rounding, 0)
    allowed = np.where(False if lenient is None else lenient, np.inf, allowed)
    return _Entries(exact, np.where(np.isnan(allowed), 0, allowed), places)
