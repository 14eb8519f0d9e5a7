"""Judges each shared call by itself, the innermost first, with the engine's own case runner."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.pool import Progress, Step, WorkerPool
from opcheck.conformance.engine.refusals.coverage import coverage_of
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.layers import kernel_side
from opcheck.conformance.layers.calls.nests import is_held
from opcheck.conformance.layers.calls.recording import ARGUMENTS, RESULT, LayerCall, within
from opcheck.conformance.layers.formula_side import LayerParcel, values_of
from opcheck.conformance.layers.kernel_side import LayerAdapter
from opcheck.conformance.layers.pairing import Pair
from opcheck.conformance.layers.trials import FEW_WEIGHTS, Arrays, NoTrial, Scene, Trial, trial_of
from opcheck.conformance.model import (
    LAYERS,
    WHOLE_MODEL,
    Coverage,
    Dtype,
    Result,
    UsageError,
    is_inexact,
    layer_name,
    pattern_of,
)
from opcheck.conformance.model.arrays.tensors import dtype_name, to_array
from opcheck.conformance.workers.process import WorkerError

# An error of this share of a result is no rounding in any dtype. It is a fault, or else the two
# modules divide their work in different ways.
_GROSS = 0.1
_FARTHER = 4.0  # Times the distance that the kernel has as it is.
_HEAVY = 2**30  # Bytes.
_LARGE_STEP = 3 * 2**29  # The pool then has room for small steps, and for no second one like it.
_MOST_FOR_A_FIGURE = 2**22  # Weights, whose gradients get a bound though their bits are right.
_HOLDS_A_WRONG_ONE = "it holds a wrong layer"
_BY_DESIGN = "the kernel divides the work in another way here"
_DRAWS = "the formula draws random numbers in it; call eval() on both modules"


@dataclass(frozen=True)
class Finding:
    """What came of one call. Its case is not kept, since that may hold large weights."""

    results: tuple[Result, ...] = ()
    reason: str = ""
    """Why it was not judged by itself."""
    coverage: Coverage = Coverage()  # noqa: RUF009
    pinned: tuple[int, ...] = ()
    left_out: tuple[str, ...] = ()
    memory: int = 0
    is_same: bool = False
    """Whether it gave the bits of torch's run of the formula."""

    @property
    def fails(self) -> bool:
        return any(result.problems for result in self.results)

    @property
    def is_gross(self) -> bool:
        problems = (problem for result in self.results for problem in result.problems)
        return any(p.fault.kind != "value" or (p.relative or 0) > _GROSS for p in problems)

    @property
    def is_of_values(self) -> bool:
        return all(p.fault.is_of_values for result in self.results for p in result.problems)

    def holds(self, check: str) -> bool:
        """Whether this check passed, and could have failed."""
        has_run = any(r.check == check and r.status == "pass" and r.measured for r in self.results)
        return has_run and not any(one.check == check for one in self.coverage.lost)


def label_of(call: LayerCall) -> str:
    return call.path + f"#{call.number + 1}" * bool(call.number)


class Judge:
    def __init__(
        self,
        scene: Scene,
        task: OperatorTask,
        pool: WorkerPool,
        seed: int,
        *,
        has_passed_whole: bool,
    ) -> None:
        """`has_passed_whole` says that the same weights have passed on all the usual cases."""
        self.scene, self._task, self._pool, self._seed = scene, task, pool, seed
        self._has_passed_whole = has_passed_whole
        self._calls = scene.formula.calls
        self._has_backward = any(cell.has_backward for cell in task.candidates[0].cells)
        self.findings: dict[int, Finding] = {}
        self.whole: Finding | None = None
        self._faulty: set[str] = set()
        """The patterns of the layers whose difference has been shown to be no matter of design."""

    def each(self, progress: Progress, *, with_whole: bool) -> None:
        """`with_whole` adds the model's result with all its layers running, if none is wrong."""
        heights = [0] * len(self._calls)
        for index in reversed(range(len(heights))):
            heights[index] = 1 + max((heights[i] for i in self._calls[index].children), default=-1)
        for index, (call, pair) in enumerate(zip(self._calls, self.scene.pairs, strict=True)):
            if isinstance(pair, str) or call.draws:
                self.findings[index] = Finding(reason=pair if isinstance(pair, str) else _DRAWS)
        with_whole = (
            with_whole and 0 not in self.findings and not self.scene.kernel.calls[0].is_compiled
        )
        for height in range(heights[0] + 1):
            wave = [i for i, h in enumerate(heights) if h == height and i not in self.findings]
            steps = [Step(partial(self._of_call, i), self._weight(i)) for i in wave]
            # It takes long, so it runs beside the other layers once the innermost have passed.
            has_whole = with_whole and height == 1 and not self.fails
            whole = Step(partial(self._tried, index=0, pinned=(), is_whole=True), _LARGE_STEP)
            title = f"{self.scene.op}, layer by layer"
            found = self._pool.map([whole] * has_whole + steps, partial(progress, title))
            self.whole = found.pop(0) if has_whole else self.whole
            self.findings |= zip(wave, found, strict=True)
            for index in wave:
                self._excuse(index)
        if self.fails:
            self.whole = None

    @property
    def fails(self) -> bool:
        return any(finding.fails for finding in self.findings.values())

    def _weight(self, index: int) -> int:
        """Two layers with large weights must not be judged at once."""
        values = self.scene.formula.values
        entries = sum(values[name].numel() for name in self._calls[index].weights)
        return _LARGE_STEP if 100 * entries > _HEAVY else 0

    def _is_answered(self, index: int) -> bool:
        return index in self.findings and not self.findings[index].reason

    def _pins(self, index: int) -> list[int]:
        scene = self.scene
        twin = scene.pair(index).twin
        if scene.kernel.calls[twin].is_compiled or scene.kernel.calls[twin].after is None:
            return []
        under = set(within(scene.kernel.calls, twin, lambda i: scene.kernel.calls[i].is_compiled))

        def is_pinned(one: int) -> bool:
            is_ready = self._is_answered(one) and scene.pair(one).can_be_pinned
            return is_ready and scene.pair(one).twin in under

        return list(filter(is_pinned, within(self._calls, index, is_pinned)))

    def _holds_a_wrong_one(self, index: int, pinned: Sequence[int]) -> bool:
        live = (i for i in within(self._calls, index, pinned.__contains__) if i not in pinned)
        return any(self.findings[one].fails for one in live)

    def _of_call(self, index: int, runner: CaseRunner) -> Finding:
        pinned = self._pins(index)
        if self._holds_a_wrong_one(index, pinned):
            return Finding(reason=_HOLDS_A_WRONG_ONE)
        own = self._tried(runner, index, pinned)
        if not pinned or not (own.reason or own.is_gross):
            return own
        # Its layers may be meant to get other arguments, as when a scale is moved across one.
        if self._holds_a_wrong_one(index, ()):
            return Finding(reason=_HOLDS_A_WRONG_ONE)
        live = self._tried(runner, index, ())
        wrong = {result.check for result in own.results if result.problems}
        if own.reason or not own.is_of_values or (not live.fails and all(map(live.holds, wrong))):
            return live
        is_by_design = not live.fails and "forward" in wrong and live.holds("forward")
        return live if is_by_design else own

    def trial(self, index: int, pinned: Sequence[int], *, has_backward: bool, **how: bool) -> Trial:
        twin = self.scene.kernel.calls[self.scene.pair(index).twin]
        # A graph has its own code for all the layers in it.
        below = () if twin.is_compiled else within(self._calls, index, lambda _: False)
        answered = set(filter(self._is_answered, below))
        has_backward = has_backward and self._has_backward
        return trial_of(self.scene, index, pinned, answered, has_backward=has_backward, **how)

    @contextmanager
    def prepared(
        self, runner: CaseRunner, index: int, trial: Trial, family: str = LAYERS
    ) -> Iterator[tuple[OperatorTask, PlannedCase]]:
        base = self._task.candidates[0]
        assert base.impl is not None
        subject = replace(base, impl=base.impl.adapted_by(trial.adapter))
        number = (
            (label_of(self._calls[index]).replace("/", "_") or ".") if family == LAYERS else "0"
        )
        planned = PlannedCase(
            dtype=self.scene.dtype,
            family=family,
            index=number,
            seed=self._seed,
            case=trial.case,
            roles=trial.formula.arguments,
            valid=True,
            # So that a baseline's entry for one layer excuses no other kind.
            traits=(f"in {layer_name(pattern_of(self._calls[index].path))}",),
            is_ordinary=self.scene.is_typical,
        )
        # One worker serves all the layers, since it has the model and its recording.
        key = subject.backend, subject.impl, subject.imports
        runner.workers[key] = runner.worker_of(base, self._task.timeout)
        try:
            parcel = LayerParcel(trial.formula)
            yield replace(self._task, spec=parcel, candidates=(subject,), store=None), planned
        finally:
            del runner.workers[key]
            if trial.case.memory > _HEAVY:  # A reference's worker keeps its last case.
                kernels, runner.workers = runner.workers, {}
                runner.close()
                runner.workers = kernels

    def _tried(
        self, runner: CaseRunner, index: int, pinned: Sequence[int], *, is_whole: bool = False
    ) -> Finding:
        """Most layers of a kernel are the formula's own, and give its very bits. Any bound lets
        those pass, so they get the cheapest, which serves for the table."""
        against = partial(self._against, runner, index, pinned, WHOLE_MODEL if is_whole else LAYERS)
        call, values = self._calls[index], self.scene.formula.values
        weights = sum(values[name].numel() for name in call.weights)
        if not call.children and FEW_WEIGHTS < weights <= _MOST_FOR_A_FIGURE:
            found = against(has_backward=True)  # It is not sampled, so its bound is the cheapest.
            if found.fails or (found.results and all(found.holds(x.check) for x in found.results)):
                return found
        bits = against(has_backward=not is_whole, is_by_bits=True)
        kinds = {problem.fault.kind for result in bits.results for problem in result.problems}
        if bits.reason or (not kinds.isdisjoint(("crash", "hang")) and "value" not in kinds):
            return bits
        if bits.fails:
            return against(has_backward=not is_whole)
        exact = [replace(x, error=None, bound=None) for x in bits.results]
        if is_whole:
            return replace(bits, results=tuple(exact), coverage=Coverage(), is_same=True)
        found = against(has_backward=weights <= _MOST_FOR_A_FIGURE, is_sampled=False)
        held = {result.check: result for result in found.results if found.holds(result.check)}
        outputs = tuple(one for one in found.coverage.outputs if one.check in held)
        return replace(
            bits,
            results=tuple(held.get(result.check, result) for result in exact),
            coverage=replace(found.coverage, outputs=outputs) if held else Coverage(),
            is_same=True,
        )

    def _against(
        self, runner: CaseRunner, index: int, pinned: Sequence[int], family: str, **how: bool
    ) -> Finding:
        try:
            trial = self.trial(index, pinned, **how)
        except NoTrial as error:
            return Finding(reason=str(error))
        with self.prepared(runner, index, trial, family) as (task, planned):
            try:
                results, why = self._results(runner, task, planned)
            except UsageError as error:
                return Finding(reason=f"it has no reference ({str(error).splitlines()[0]})")
            coverage = coverage_of([(planned, result) for result in results], {})
        if trial.is_backward_too_large:
            why = "the reference of its backward pass needs too much memory"
        if why and self._has_backward:
            op, cell = self.scene.op, task.candidates[0].cells[-1]
            id_ = planned.id_in(op, "torch", cell)._asdict()
            label = task.candidates[0].label
            results.append(Result(**id_, impl=label, status="unavailable", message=why))
        found = Finding(
            tuple(results), "", coverage, tuple(pinned), trial.left_out, trial.case.memory
        )
        if found.fails or not results or any(result.measured for result in results):
            return found
        return Finding(reason=results[0].message or "it leaves no entry to measure")

    def _results(
        self, runner: CaseRunner, task: OperatorTask, planned: PlannedCase
    ) -> tuple[list[Result], str]:
        """Also why the backward pass was left out, if the formula's has no reference."""
        try:
            return runner.run_case(task, planned), ""
        except UsageError as error:
            if not planned.case.grad:
                raise
            why = f"its backward pass has no reference ({str(error).splitlines()[0]})"
        return runner.run_case(task, replace(planned, case=replace(planned.case, grad=False))), why

    def _excuse(self, index: int) -> None:
        """A layer may differ on purpose, as a norm does whose weight went into the next product."""
        finding, pattern = self.findings[index], pattern_of(self._calls[index].path)
        if not finding.fails:
            return
        above = [i for i in self._ancestors(index) if isinstance(self.scene.pairs[i], Pair)]
        forward = [p for r in finding.results if r.check == "forward" for p in r.problems]
        # A gross difference that no case of the whole shows does not matter to the rest,
        # as with a bias before a norm. In 16 bits the whole's bound may just be too coarse for it.
        is_fine = Dtype.of(self.scene.dtype).bits > 16 or not finding.is_of_values
        if self._has_passed_whole and finding.is_gross and is_fine:
            self.findings[index] = Finding(reason=_BY_DESIGN)
        elif any(p.fault.is_of_values for p in forward) and pattern not in self._faulty:
            place = next((n for n, top in enumerate(above) if self._relies_on(top, index)), None)
            if place is None:
                self._faulty.add(pattern)
            else:
                self.findings |= dict.fromkeys([index, *above[:place]], Finding(reason=_BY_DESIGN))

    def _ancestors(self, index: int) -> Iterator[int]:
        while (parent := self._calls[index].parent) is not None:
            yield (index := parent)

    def _relies_on(self, top: int, index: int) -> bool:
        """Whether the kernel's outer call gets worse, if this one has the formula's arguments or
        result. That would bring it nearer to the formula, were the layer's difference a fault."""
        if self.scene.kernel.calls[self.scene.pair(top).twin].after is None:
            return False
        own, eps = self._distance(top, index, ""), Dtype.of(self.scene.dtype).eps
        sides = (self._distance(top, index, side) for side in (RESULT, ARGUMENTS))
        return any(_FARTHER * (own + eps) < other < math.inf for other in sides)

    def _distance(self, top: int, index: int, side: str) -> float:
        scene, runner, subject = self.scene, self._pool.first, self._task.candidates[0]
        pair, values, arrays = scene.pair(top), values_of(scene.formula, top), Arrays(scene, top)
        if side:
            arrays.give(index, side)
        keys = [k for k in pair.after if k[0] == RESULT and not is_held(k)]
        keys = [key for key in keys if is_inexact(dtype_name(values[key]))]
        if not keys or not arrays.tensors:
            return math.inf
        script = arrays.scripts([index] * (side == RESULT))[1]
        adapter = LayerAdapter(scene.source, script, ((pair.twin, pair.after[keys[0]]),))
        worker = runner.worker_of(subject, self._task.timeout).supervisor
        given = list(map(to_array, arrays.tensors))
        try:
            found = worker.call(kernel_side.results_of, subject.impl, adapter, given)
        except WorkerError:
            return math.inf
        exact = to_array(values[keys[0]]).astype(complex)
        if found is None or found[0].shape != exact.shape:
            return math.inf
        with np.errstate(all="ignore"):
            return float(np.linalg.norm(found[0].astype(complex) - exact) / np.linalg.norm(exact))
