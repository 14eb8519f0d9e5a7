"""The formula's run on one input, and the spec of any one call in it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.engine.references import TooLarge
from opcheck.conformance.layers.calls.nests import tensors_of
from opcheck.conformance.layers.calls.recording import ARGUMENTS, RESULT, Recording
from opcheck.conformance.layers.calls.replaying import Place, Script, replay
from opcheck.conformance.layers.calls.weights import FormulasWeights
from opcheck.conformance.layers.kernel_side import Setup
from opcheck.conformance.model import (
    SHARE_OF_ALLOWED,
    Argument,
    Bound,
    Case,
    Gradient,
    Judge,
    Measure,
    Spec,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import identical
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.inferred.builder import drawn_cotangents
from opcheck.conformance.specs.formula.operator import FormulaOperator
from opcheck.conformance.specs.modules import ModuleExample
from opcheck.conformance.workers.parcel import Parcel

MOST_BYTES = 9 * 2**29
"""For one reference. With the two models and the other jobs, a run then stays under 8 GB."""


def as_formula(function: Callable[..., Any], names: Sequence[str], **fields: Any) -> Formula:
    convention = Convention(tuple(names), tuple(names))
    return Formula(function, convention, {}, is_users=True, **fields)


@contextmanager
def _on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def recorded(example: ModuleExample, *, has_gradients: bool) -> Recording:
    """Gradients are recorded, since only what has one here is differentiated in a layer."""
    convention = example.formula.convention
    wanted = example.differentiated if has_gradients else ()
    places = dict(enumerate(convention.state, len(convention.inputs)))
    module = example.formula.function
    state = {name: example.tensors[i] for i, name in places.items()}
    recording = Recording(module, {})
    # A wrapper's names are longer than the paths by which layers go.
    plain = {id(x): name for name, x in recording.state.tensors.items()}
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    recording.values |= {plain[id(own[name])]: x for name, x in state.items()}
    weights = frozenset(plain[id(own[places[i]])] for i in wanted if i in places)

    def run(_: None) -> None:
        inputs = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(example.inputs)]
        recording.run(*example.arguments(inputs), differentiated=weights, is_formula=True)

    # Between its many small steps, idle threads would spin for longer than the steps take.
    with _on_threads(1):
        as_formula(run, ["nothing"]).returned([None])
    return recording


def setup_of(
    example: ModuleExample, recording: Recording, *, may_keep: bool, is_own: bool
) -> Setup:
    """`is_own` says that it is the user's example, whose buffers are the module's own."""
    state = recording.state
    weights = FormulasWeights(
        recording.values,
        frozenset(state.buffers),
        frozenset(state.derived if is_own else ()),
        frozenset(recording.written),
    )
    args, kwargs = example.arguments(example.inputs)
    return Setup(args, kwargs, weights, example.formula.convention.init, example.defaults, may_keep)


@dataclass(frozen=True, eq=False)
class LayerFormula:
    """One call as a formula. It is small, and so can be sent to where references are computed."""

    recording: int
    op: str
    dtype: str
    script: Script
    arguments: tuple[Argument, ...]
    outputs: Mapping[Place, str]
    """With their names."""
    seeded: tuple[bool, ...]
    memory: int
    """What a reference is told that it takes, which decides whether it samples."""
    fixed: frozenset[int]
    """The lengths that can only be cut at their end, since the kernel has a tensor of its own."""
    threads: int
    """The kernel's. torch's own result passes, and in 16 bits its gradient of a norm's weight is
    far outside the bound, in a way that depends on their number."""
    is_by_bits: bool = False
    """Whether the reference is torch's own run of the formula, to which only equality counts."""


_recordings: dict[int, Recording] = {}
_numbers = count()


@contextmanager
def shared(recording: Recording) -> Iterator[int]:
    """Its number, by which the forks that are made within find it."""
    _recordings[number := next(_numbers)] = recording
    try:
        yield number
    finally:
        del _recordings[number]


class LayerParcel(Parcel):
    """A layer's spec, which travels without the model."""

    def __init__(self, layer: LayerFormula) -> None:
        super().__init__(_spec(layer))
        self._layer = layer

    def __reduce__(self) -> Any:
        return LayerParcel, (self._layer,)


def _spec(layer: LayerFormula) -> Spec:
    def function(*arrays: Tensor) -> tuple[Tensor, ...]:
        found = replay(_recordings[layer.recording], layer.script, arrays)
        return tuple(found[place] for place in layer.outputs)

    differentiated = tuple(i for i, role in enumerate(layer.arguments) if role.has_gradient)
    names = [role.name for role in layer.arguments]
    formula = as_formula(function, names, differentiated=differentiated)
    operator = FormulaOperator(formula, ())

    @lru_cache(maxsize=1)  # The gradients go on from the outputs, if the case is the very same.
    def told(case: Case) -> Case:
        if case.memory > MOST_BYTES:
            raise TooLarge(f"its reference needs more than {MOST_BYTES / 2**30:.1f} GiB")
        return replace(case, memory=layer.memory)

    def outputs(case: Case) -> Any:
        if layer.is_by_bits:
            return _same_bits(formula, case, ())
        found = zip(reference.outputs(formula, told(case)), layer.outputs.values(), strict=True)
        return [replace(one, what=name) for one, name in found]

    def smaller(case: Case, worst: tuple[int, ...] | None) -> Iterator[Case]:
        for arrays in _shorter(layer, case.arrays, worst or ()):
            with suppress(Exception):  # A length that the weights fix cannot be cut.
                if all(np.prod(y.shape) for y in operator.outputs(replace(case, arrays=arrays))):
                    yield replace(case, arrays=arrays, may_refuse=True)

    def cotangents(case: Case, draw: Any) -> tuple[Any, ...]:
        forms = case.outputs or tuple(operator.outputs(case))
        return drawn_cotangents(layer.seeded, replace(case, outputs=forms), draw)

    def gradients(case: Case, seeds: tuple[Any, ...]) -> Any:
        has_vector = any(case.arrays[i].ndim == 1 for i in layer.script.weights.values())
        with _on_threads(layer.threads if has_vector or layer.is_by_bits else 1):
            if layer.is_by_bits:
                return _same_bits(formula, case, seeds)
            return reference.gradients(formula, told(case), seeds)

    gradient = Gradient(reference=gradients, weights=cotangents)
    return Spec(
        name=layer.op,
        arguments=layer.arguments,
        dtypes=(layer.dtype,),
        families=(),
        outputs=operator.outputs,
        reference=outputs,
        gradient=gradient if differentiated else None,
        shrink=smaller,
        unit=SHARE_OF_ALLOWED,
        reference_needs="torch",
    )


def _same_bits(formula: Formula, case: Case, cotangents: Sequence[Array | None]) -> Judge:
    """For the gradients, if there are cotangents."""
    tensors = formula.tensors(case.arrays, gradients=bool(cotangents))
    results = formula(tensors)
    if cotangents:
        seeds = [None if x is None else to_tensor(x) for x in cotangents]
        results = pull_back(results, formula.leaves(tensors), seeds)
    own = list(map(to_array, results))

    def judge(*values: Array) -> list[Measure]:
        error = 0.0 if all(map(identical, own, values)) else math.inf
        return [Measure("bits", error, Bound(1.0, 1.0))]

    return judge


def _shorter(
    layer: LayerFormula, arrays: Sequence[Array], worst: tuple[int, ...]
) -> Iterator[tuple[Array, ...]]:
    """Axes that were equally long are cut alike: first to the worst entry's place, then in two."""
    recorded = layer.script.shapes
    lengths = {
        old: now
        for i, shape in recorded.items()
        for old, now in zip(shape, arrays[i].shape, strict=True)
        if now > 1
    }
    for old, now in lengths.items():
        half = math.ceil(now / 2)
        spans = [*((i, i + 1) for i in worst if i < now), (0, 1), (0, half), (half, now)]
        for span in dict.fromkeys(x for x in spans if not (x[0] and old in layer.fixed)):
            cuts = {
                i: tuple(slice(*span) if n == old else slice(None) for n in shape)
                for i, shape in recorded.items()
            }
            yield tuple(np.array(x[cuts[i]]) if i in cuts else x for i, x in enumerate(arrays))


def values_of(recording: Recording, index: int) -> dict[Any, Tensor]:
    """A call's arguments and its result."""
    return tensors_of({ARGUMENTS: recording.arguments[index], RESULT: recording.results[index]})
