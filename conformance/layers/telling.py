"""From the findings on a model's layers to a report's rows, causes and notes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.results import make_witness
from opcheck.conformance.layers.calls.recording import within
from opcheck.conformance.layers.judging import Judge, label_of
from opcheck.conformance.layers.pairing import Pair
from opcheck.conformance.model import (
    LAYERS,
    Cause,
    Coverage,
    Layer,
    Result,
    Status,
    layer_name,
    pattern_of,
    resolution_text,
    severity_of,
)
from opcheck.conformance.triage import causes, remedies, shrink

_MOST_NAMED = 3
_LARGEST_WITNESS = 2**12  # Entries: a row of a hidden state, and a norm's weight.
_MOST_SHRUNK = 2**30  # Bytes of a reference. Each step of shrinking takes one.
_MOST_EXPLAINED = 4


def in_order(judge: Judge) -> list[int]:
    """As the calls end, so that a layer comes before the one that holds it."""
    calls = judge.scene.formula.calls

    def ended(index: int) -> Iterator[int]:
        for child in calls[index].children:
            yield from ended(child)
        yield index

    return list(ended(0))


def rows(judge: Judge, reviewed: Mapping[str, Result], naming: Mapping[str, str]) -> list[Layer]:
    def row(index: int) -> Layer:
        call, finding = judge.scene.formula.calls[index], judge.findings[index]
        pair, results = judge.scene.pairs[index], [reviewed.get(r.id, r) for r in finding.results]
        gravest: tuple[Status, ...] = ("fail", "known", "pass")
        statuses = [status for status in gravest if any(r.status == status for r in results)]
        shares = {r.check: r.error / r.bound for r in results if r.error is not None and r.bound}
        coarsest = finding.coverage.coarsest
        remarks = [*pair.remarks] if isinstance(pair, Pair) else []
        remarks += [result.message for result in results if not result.ran]
        if finding.is_same and len(shares) < sum(r.ran for r in results):
            remarks.append("where it has no figure, it gave the formula's very bits")
        return Layer(
            **naming,
            path=call.path,
            kind=call.kind,
            call=call.number + 1,
            status=statuses[0] if statuses else "unsupported",
            forward=shares.get("forward"),
            backward=shares.get("grad"),
            resolution=coarsest.resolution if coarsest else None,
            note=finding.reason or "; ".join(remarks),
        )

    return list(map(row, in_order(judge)))


def coverage(judge: Judge) -> Coverage:
    """With the coarsest resolution of each check, since a model has thousands."""
    calls, named = judge.scene.formula.calls, []
    for index in in_order(judge):
        part, place = judge.findings[index].coverage, layer_name(label_of(calls[index]))
        outputs = tuple(replace(one, what=f"{one.what} in {place}") for one in part.outputs)
        named.append(replace(part, outputs=outputs))
    total = Coverage().with_more(named)
    known = sorted(total.outputs, key=lambda one: one.resolution or 0)
    return replace(total, outputs=tuple({one.check: one for one in known}.values()))


def causes_of(
    judge: Judge,
    failing: Sequence[tuple[int | None, Sequence[Result]]],
    runner: CaseRunner,
    *,
    in_full: bool,
) -> list[Cause]:
    """In order. The like layers of a stack, if they are wrong alike, are one cause.

    None in place of a call stands for the whole model.
    """
    calls, groups = judge.scene.formula.calls, dict[object, list[tuple[int | None, Cause]]]()
    for index, results in failing:
        found = causes.group(results, dict.fromkeys((r.id for r in results), 1))
        # A layer whose output is wrong has wrong gradients too.
        found.sort(key=lambda cause: (cause.known, "/grad/" in cause.witness.id))
        cause = replace(
            found[0],
            traits=results[0].traits,
            faults=tuple(dict.fromkeys(fault for one in found for fault in one.faults)),
            cases=tuple(result.id for result in results if result.problems),
        )
        pattern = None if index is None else pattern_of(calls[index].path)
        groups.setdefault((pattern, cause.fault, cause.known), []).append((index, cause))
    told = []
    for count, ((index, first), *others) in enumerate(groups.values()):
        cause = replace(first, traits=(), severity=severity_of(first.fault) or "ordinary")
        if index is not None and in_full and count < _MOST_EXPLAINED and not cause.known:
            cause = _explained(judge, index, cause, runner)
        like = f", and {len(others)} more like it" * bool(others)
        told.append(
            replace(
                cause,
                traits=first.traits,
                layer=None if index is None else calls[index].path,
                description=_place(judge, index) + like,
                cases=tuple(id_ for _, one in [(0, first), *others] for id_ in one.cases),
                witness=replace(cause.witness, script=None),
            )
        )
    return told


def _place(judge: Judge, index: int | None) -> str:
    if index is None:
        return "the whole model, though no layer is wrong by itself"
    scene = judge.scene
    call, calls = scene.formula.calls[index], scene.formula.calls
    kind = scene.kernel.calls[scene.pair(index).twin].kind
    times = sum(other.path == call.path for other in calls)
    words = [kind, *[f"call {call.number + 1} of {times}"] * (times > 1)]
    below = [judge.findings[i] for i in call.children]
    if any(finding.reason for finding in below):
        words.append("the smallest part that the two share")
    elif below and call.path:
        words.append("its own code")
    pinned = judge.findings[index].pinned
    live = [index, *(i for i in within(calls, index, pinned.__contains__) if i not in pinned)]
    read = {name for i in live for name in calls[i].weights}
    if differing := [name for name in scene.kernel.weights.differing if name in read]:
        own = (name.removeprefix(f"{call.path}.") for name in differing)
        words.append(f"which has another {some(own)} than the formula")
    return f"{layer_name(call.path)} ({', '.join(words)})"


def _explained(judge: Judge, index: int, cause: Cause, runner: CaseRunner) -> Cause:
    """With its remedy, and the least input that shows it."""
    finding = judge.findings[index]
    if finding.memory > _MOST_SHRUNK or not cause.fault.is_of_values:
        return cause
    failing = [result for result in finding.results if result.problems]
    cell = next(result for result in failing if result.id == cause.witness.id).case_id.cell
    trial = judge.trial(index, finding.pinned, has_backward=cell.has_backward)
    with judge.prepared(runner, index, trial) as (task, planned):
        cases = [(result, planned) for result in failing if result.check == cell.check]
        remedy = remedies.find(runner, task, cause, cases)
        small, problem, _ = shrink.shrunk(runner, task, planned, cell, cause)
        if problem is None:
            return cause
        old, spec = cause.witness, task.spec.load()
        return replace(
            cause,
            witness=make_witness(spec, small, old.id, problem, _LARGEST_WITNESS),
            unshrunk=f"{old.forms}: {old.message}" if small.size < planned.size else "",
            remedy=" ".join(remedy.options) if remedy else "",
        )


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" * (len(distinct) > _MOST_NAMED)
    return ", ".join(distinct[:_MOST_NAMED]) + more


def caveats(judge: Judge) -> Iterator[str]:
    """What a verdict that rests on the layers leaves open."""
    scene, findings, whole = judge.scene, judge.findings, judge.whole
    calls, weights = scene.formula.calls, scene.kernel.weights
    for reason, count in Counter(x.reason for x in findings.values() if x.reason).items():
        paths = (
            pattern_of(calls[i].path) for i in sorted(findings) if findings[i].reason == reason
        )
        names = some(path or "the model" for path in paths)
        yield f"{count} of {len(calls)} layers were not judged by themselves, as {reason}: {names}."
    if left_out := [name for finding in findings.values() for name in finding.left_out]:
        why = "the kernel has no weight of that value, or its reference needs too much memory"
        yield f"Left out the gradient of {some(map(pattern_of, left_out))}: {why}."
    pairs = [(calls[i], pair) for i, pair in enumerate(scene.pairs) if isinstance(pair, Pair)]
    for remark in dict.fromkeys(remark for _, pair in pairs for remark in pair.remarks):
        paths = (pattern_of(c.path) or "the model" for c, pair in pairs if remark in pair.remarks)
        yield f"In {some(paths)}, {remark}."
    if weights.replaced and not weights.is_same_checkpoint:
        yield "The kernel has other weights than the formula, and was given the formula's."
    if whole and whole.is_same:
        yield "The result has the formula's very bits. A patch on a class changes both modules."
    if any(call.is_compiled and call.children for call in scene.kernel.calls):
        yield "A compiled module ran compiled as a whole, and the layers in it ran uncompiled."
    if whole is not None and not whole.fails and not whole.holds("forward"):
        why = whole.reason or "zeros would pass"
        yield f"The result of the whole model was not judged in one piece: {why}."


def summary(judge: Judge) -> str:
    findings, whole = judge.findings.values(), judge.whole
    judged = sum(not finding.reason for finding in findings)
    backward = sum(any(r.check == "grad" and r.ran for r in x.results) for x in findings)
    text = (
        f"Judged {judged} of {len(findings)} {LAYERS} by themselves, {backward} of them backward."
    )
    if whole and whole.holds("forward") and (known := whole.coverage.outputs):
        text += f" The whole model's result passes, at a resolution of {resolution_text(known[0])}."
    return text
