"""Which subjects meet which pools."""

from collections import defaultdict
from collections.abc import Iterator

from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.engine.variations.batches import planning
from opcheck.conformance.engine.variations.batches.rebatched import FAMILY
from opcheck.conformance.engine.variations.choice import Judged, Trial
from opcheck.conformance.model import Cell, Spec
from opcheck.conformance.model.deadline import each_within


def trials(spec: Spec, task: OperatorTask, judged: Judged, seed: int) -> Iterator[Trial]:
    """In each eager cell in which a subject has given results for the operator's own cases."""
    passed: dict[str, dict[str, dict[Cell, None]]] = defaultdict(lambda: defaultdict(dict))
    for _, result in judged:
        if result.measured and result.mode == "eager" and (result.status == "pass" or result.error):
            passed[result.dtype][result.backend][result.case_id.cell] = None
    for dtype, cells_of in passed.items():
        if (pools := task.store.values.get((FAMILY, dtype)) if task.store else None) is None:
            what = f"looking for the batch of {spec.name}"
            made = planning.pools(spec, dtype, seed, task.level)
            pools = list(each_within(task.spec_timeout, what, made))
            if task.store:
                task.store.put((FAMILY, dtype), pools, (x for p in pools for x in p.case.arrays))
        for planned in (p for p in pools if not p.is_assumed_away(task.contract)):
            for backend, cells in cells_of.items():
                if own := planned.cells(spec, list(cells)):
                    yield Trial(task.narrowed(backend, tuple(own)), (planned,), has_passed=False)
