"""With `--forbid fallback`: a kernel may decline many shapes, but not all except the example's.

An honest limit, such as a width that is a multiple of 1,024, may leave a kernel none of the usual
cases. So before it fails, it is offered the example with each axis halved and doubled.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.results import make_witness
from opcheck.conformance.engine.suite.drawing import draw_family, first_case
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import Case, Fault, Problem, Result, Spec, UsageError

Judged = list[tuple[PlannedCase, Result]]
Shapes = Sequence[tuple[int, ...] | None]


def applies(request: Request, spec: Spec) -> bool:
    """Only a formula, or a framework's function, has an example."""
    return request.contract.forbids_fallback and bool(spec.formula or spec.opaque)


def _shapes(case: Case) -> Shapes:
    return [None if x is None else x.shape for x in case.arrays]


def _example(spec: Spec, dtype: str) -> Shapes:
    first = first_case(spec, dtype)
    return _shapes(first.case) if first else []


def with_neighbours(spec: Spec) -> Spec:
    """The spec with one more family."""

    def halved_and_doubled(draw: Draw) -> Iterator[Case]:
        example = _example(spec, draw.dtype)
        named = [(r.name, shape) for r, shape in zip(spec.roles, example, strict=False) if shape]
        made = [example]
        for factor in (0.5, 2):
            for name, shape in named:
                for changed in _scaled(shape, factor):
                    for case in _at(spec, name, changed, draw):
                        if _shapes(case) not in made:
                            made.append(_shapes(case))
                            yield replace(case, may_refuse=True)

    return replace(spec, families=(*spec.families, halved_and_doubled))


def _scaled(shape: tuple[int, ...], factor: float) -> Iterable[tuple[int, ...]]:
    """Each axis alone, and with those of its length, which may have to stay equal."""
    alone = ([axis] for axis in range(len(shape)))
    alike = ([axis for axis, n in enumerate(shape) if n == length] for length in shape)
    return dict.fromkeys(
        tuple(max(int(n * factor), 1) if axis in axes else n for axis, n in enumerate(shape))
        for axes in chain(alone, alike)
    )


def _at(spec: Spec, name: str, shape: tuple[int, ...], draw: Draw) -> list[Case]:
    with suppress(UsageError):  # Its reference would cost too much.
        return list(spec.at_shapes({name: shape}, draw)) if spec.at_shapes else []
    return []


def reviewed(
    request: Request,
    spec: Spec,
    judged: Judged,
    judge: Callable[[PlannedCase], Judged],
    unjudged: Iterable[PlannedCase] = (),
) -> Judged:
    """The results and any further ones, with the refusals failed if it took no other shape."""
    if not judged or not applies(request, spec):
        return judged
    dtype = next((p for p, r in judged if r.ran), judged[0][0]).dtype
    example = _example(spec, dtype)

    def is_other(planned: PlannedCase) -> bool:
        pairs = list(zip(_shapes(planned.case), example, strict=False))
        differs = any(None not in pair and pair[0] != pair[1] for pair in pairs)
        return differs and planned.valid and "empty" not in planned.traits

    def takes_other(some: Judged) -> bool:
        return any(is_other(p) and _is_taken(result) for p, result in some)

    if takes_other(judged) or not any(is_other(p) and result.declined for p, result in judged):
        return judged
    wider = with_neighbours(spec)
    choices = dtype, request.seed, request.level, 0, request.spec_timeout(spec)
    for planned in filter(
        is_other, chain(unjudged, draw_family(wider, wider.families[-1], *choices))
    ):
        judged = [*judged, *(more := judge(planned))]
        if takes_other(more):
            return judged
    return [(p, _failed(spec, p, r) if is_other(p) and r.declined else r) for p, r in judged]


def _is_taken(result: Result) -> bool:
    """It may also have been too large for an interpreter, or lack only a backward pass."""
    return not result.declined or "no backward pass" in result.message


def _failed(spec: Spec, planned: PlannedCase, result: Result) -> Result:
    message = (
        f"{result.message}; and it declines every other shape than the example's,"
        " even with one axis halved or doubled"
    )
    problem = Problem(Fault("one-shape"), message)
    witness = make_witness(spec, planned, result.id, problem, most=0)
    return replace(
        result, status="fail", declined=False, message=message, problems=(problem,), witness=witness
    )
