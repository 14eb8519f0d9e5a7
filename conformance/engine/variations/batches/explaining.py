"""Words and scripts for what came of putting batches to a kernel."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from opcheck.conformance.cases.batches.cuts import SCATTERED, Batching, Cut
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.variations.batches.comparing import Batches, Halted, call_on
from opcheck.conformance.engine.variations.batches.diagnosis import Difference
from opcheck.conformance.model import Call, Fault, Outcome, Problem, Skip
from opcheck.conformance.model.arrays import literals
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.workers.implementation import Impl

_MOST_NAMED = 4


def _noun(batching: Batching) -> str:
    return "sequence" if batching.packings else "row"


def _counted(batching: Batching, count: int) -> str:
    return f"{count:,} {_noun(batching)}{'s' * (count != 1)}"


def _row(batches: Batches, row: int) -> str:
    """With its lengths, or the one integer that each of some arguments has for it."""
    batching, call = batches.batching, batches.call
    facts = [f"{one.sizes(batches.arrays)[row]:,} tokens" for one in batching.packings[:1]]
    facts += [
        f"{call.arguments[i]} = {x[row]}"
        for i, cut in batching.sliced.items()
        if (x := batches.arrays[i]).ndim == 1 and x.dtype.kind in "iu" and not cut.packing
    ]
    return f"{_noun(batching)} {row}" + f" ({', '.join(facts[:_MOST_NAMED])})" * bool(facts)


def threshold(batching: Batching, found: object) -> str:
    if not isinstance(found, Difference) or found.cause != "size":
        return ""
    size = _counted(batching, len(found.batches[1]))
    return f"fails {'from' if found.is_steady else 'at'} {size} in a batch"


def _circumstances(batches: Batches, found: Difference) -> str:
    batching, (one, other) = batches.batching, found.batches
    large = f"in a batch of {_counted(batching, len(other))}"
    small = "alone" if len(one) == 1 else f"in one of {len(one):,}"
    if found.cause == "chance":
        return f"in two calls on the same batch of {len(other):,}"
    if found.cause == "place":
        return f"at place {found.places[1]:,} {large} than {small}"
    if found.cause == "neighbours" and len(other) == 2:
        return f"{large}, beside {_row(batches, int(other[1 - found.places[1]]))}, than {small}"
    return f"{large} than {small}"


def failed(batches: Batches, found: Difference | None, rows: Array, earlier: Array) -> Outcome:
    if found is None:
        sizes = f"batches of {len(earlier):,} and {len(rows):,}"
        message = f"a row had other bits in {sizes}, and not when the calls were repeated"
        return Outcome(problems=(Problem(Fault("batch-dependent", "output"), message),))
    batching, name = batches.batching, found.result.name
    first, then = map(literals.show, found.values)
    lead = batches.call.arguments[batching.lead]
    axis = f", on axis {batching.lead_cut.axis}," if batching.lead_cut.axis else ""
    entry = list(found.entry)
    if found.result.cut != SCATTERED and not found.result.cut.packing:
        del entry[found.result.cut.axis]
    message = (
        f"{name}: {_row(batches, found.row)} of {lead}{axis} has other bits"
        f" {_circumstances(batches, found)}: {then} for {first}{f' at {entry}' * bool(entry)}"
        f" ({found.wrong:,} of {found.entries:,} entries)."
    )
    if found.cause == "size":
        size = _counted(batching, len(found.batches[1]))
        message += f" The bits change between {found.passes:,} and {size}."
    elif found.cause == "neighbours" and batching.may_repeat:
        message += " Beside copies of itself it keeps them."
    problem = Problem(
        Fault("batch-dependent", name), message, got=then, exact=first, evidence=found
    )
    return Outcome(problems=(problem,))


def halted(batching: Batching, halt: Halted) -> Outcome:
    def placed(problem: Problem) -> Problem:
        where = f"in a batch of {_counted(batching, len(halt.rows))}"
        return replace(problem, message=f"{problem.message}, {where}", evidence=halt.rows)

    outcome = halt.outcome
    raised = outcome.raised and placed(outcome.raised)
    return replace(outcome, problems=tuple(map(placed, outcome.problems)), raised=raised)


def refused(refusal: Outcome | None, taken: Collection[int]) -> Outcome:
    skip = refusal.skip if refusal and refusal.skip else Skip("unsupported", "")
    if not taken and skip.reason:
        return Outcome(skip=skip)
    reason = f"it takes no batch size but {max(taken, default=0):,}"
    return Outcome(skip=replace(skip, reason=reason + f": {skip.reason}" * bool(skip.reason)))


def source(
    script: Script, batching: Batching, shown: Difference | Array
) -> tuple[list[str], list[str]]:
    """Each row is quoted once, however many copies of it the batches have."""
    batches = shown.batches if isinstance(shown, Difference) else (shown,)
    script = replace(script, call=replace(script.call, poison=None))
    call, kept = script.call, np.unique(np.concatenate(batches))
    few = call_on(call, batching, kept)
    arrays = few.case.arrays
    quoted = {i for i, cut in enumerate(batching.arguments) if not (cut and cut.form)}
    inputs = [
        f"all_{call.arguments[i]} = lambda: {script.array(arrays[i])}" for i in sorted(quoted)
    ]
    seeds = {i: c for i, c in enumerate(few.cotangents) if c is not None}
    inputs += [f"all_cotangents_{i} = lambda: {script.array(c)}" for i, c in seeds.items()]

    def part(name: str, cut: Cut | None, rows: Array) -> str:
        if cut is None:
            return f"{name}()"
        index = batching.index(cut, arrays, np.searchsorted(kept, rows)).astype(np.int64)
        copy = ".contiguous()" * (call.backend == "torch" and cut.axis > 0)
        return f"{name}()[{':, ' * cut.axis}{literals.to_source(index)}]{copy}"

    steps = []
    for number, rows in enumerate(batches):
        own = call_on(call, batching, rows)
        steps.append(f"\n# A batch of {_counted(batching, len(rows))}.")
        for i, (name, x) in enumerate(own.named.items()):
            cut = batching.arguments[i]
            steps.append(
                f"{name} = {part(f'all_{name}', cut, rows) if i in quoted else script.array(x)}"
            )
        cotangents = [
            part(f"all_cotangents_{i}", cut, rows) if i in seeds else None
            for i, cut in enumerate(batching.outputs)
        ]
        steps += script.backend.call_source(own, cotangents)
        if isinstance(shown, Difference):
            steps.append(f"row_{number} = {_row_source(own, batching, shown, number)}")
    if isinstance(shown, Difference):
        steps.append(f'\nprint("{shown.result.name}, in each batch:", row_0, row_1, sep="\\n")')
        steps.append('print("entries that differ:", int((row_0 != row_1).sum()))')
    return inputs, steps


def _row_source(call: Call, batching: Batching, found: Difference, number: int) -> str:
    result, cut = found.result, found.result.cut
    written = [role.name for role in call.roles if role.written]
    returned = len(call.outputs) - len(written)
    if result.is_gradient:
        whole = f"gradients[{result.number}]"
    elif result.number >= returned:
        whole = written[result.number - returned]
    elif call.backend == "torch":  # The result may be nested.
        adapter = call.impl.adapter if isinstance(call.impl, Impl) else None
        keys = getattr(adapter and adapter.load(), "result_keys", None)
        in_order = f"[result[k] for k in {keys} if k in result] if isinstance(result, dict) else "
        whole = f"torch.utils._pytree.tree_leaves({in_order * bool(keys)}result)[{result.number}]"
    else:
        whole = "result" if returned == 1 else f"result[{result.number}]"
    if cut == SCATTERED:
        return f"{whole}[{', '.join(map(str, found.entry))}]"
    rows = np.arange(len(found.batches[number]))
    span = np.flatnonzero(batching.owners(cut, call.case.arrays, rows) == found.places[number])
    return f"{whole}[{':, ' * cut.axis}{span[0]}:{span[-1] + 1}]"
