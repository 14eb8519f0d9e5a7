"""From a call that formula and kernel share to a case, and to the two ways of running it."""

import keyword
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opcheck.conformance.layers.calls.nests import Key, is_held, name_of
from opcheck.conformance.layers.calls.recording import ARGUMENTS, RESULT, STATE, Recording, within
from opcheck.conformance.layers.calls.replaying import Place, Script, replay
from opcheck.conformance.layers.formula_side import MOST_BYTES, LayerFormula, as_formula, values_of
from opcheck.conformance.layers.kernel_side import KernelTrace, LayerAdapter, Source
from opcheck.conformance.layers.pairing import Pair
from opcheck.conformance.model import Argument, Case, Output, has_arithmetic, summarize
from opcheck.conformance.model.arrays.tensors import computable, dtype_name, to_array
from opcheck.conformance.specs.formula.families.factory import NON_FINITE
from opcheck.conformance.specs.formula.families.memory_meter import MemoryMeter

# Bytes for an entry of a weight, fitted to the peaks of a language model and of its head: for one
# that is differentiated, for any other, and once more for the largest of those.
_DIFFERENTIATED, _CONSTANT, _LARGEST = 116, 16, 24
_SAMPLING = 3.5  # Times the memory of propagating.
# Only sampling judges entries together, as a 16-bit sum needs. A reference samples a shallow case
# of up to 16 MiB. An innermost layer claims to be so small up to four times that.
_SMALL, _CLAIMED_SMALL = 2**24, 2**26
FEW_WEIGHTS = 2**16  # Sampling the gradients of more takes seconds.


class NoTrial(Exception):
    """Why a call cannot be judged by itself."""


@dataclass(frozen=True)
class Scene:
    """Formula and kernel, each recorded on one input."""

    op: str
    dtype: str
    formula: Recording
    number: int
    """By which workers find the formula's recording."""
    kernel: KernelTrace
    source: Source
    pairs: Sequence[Pair | str]
    scratch: frozenset[str]
    is_typical: bool
    threads: int

    def pair(self, index: int) -> Pair:
        found = self.pairs[index]
        assert isinstance(found, Pair)
        return found


@dataclass(frozen=True)
class Trial:
    formula: LayerFormula
    adapter: LayerAdapter
    case: Case
    left_out: tuple[str, ...]
    """The weights whose gradients it leaves out, though they are this layer's to answer for."""
    is_backward_too_large: bool


class Arrays:
    """Collects a case's arrays, and their places in the formula and in the kernel."""

    def __init__(self, scene: Scene, index: int) -> None:
        self._scene, self._index = scene, index
        self.tensors: list[Tensor] = []
        self.roles: list[Argument] = []
        self._given: list[tuple[Place, Place, int]] = []
        self._weights: dict[str, int] = {}
        self._seen: dict[int, int] = {}
        self.give(index, ARGUMENTS)

    def add(self, name: str, x: Tensor, has_gradient: bool) -> int:
        name = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII).lstrip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"x_{name}"
        while any(role.name == name for role in self.roles):
            name += "_"
        has_gradient = has_gradient and has_arithmetic(dtype_name(x))
        self.roles.append(Argument(name, dtype_name(x), differentiable=has_gradient))
        self.tensors.append(x)
        return len(self.tensors) - 1

    def give(self, index: int, side: str) -> None:
        """The arguments or the results of a call, as the formula had them."""
        scene = self._scene
        call, pair = scene.formula.calls[index], scene.pair(index)
        values, forms = values_of(scene.formula, index), {**call.before}
        keys = pair.before
        if side == RESULT:
            keys = {k: x for k, x in pair.after.items() if k[0] == RESULT and not is_held(k)}
            forms = call.after or {}
        for key, other in keys.items():
            x, prefix = values[key], f"{self.below(index)}_{side}_" * (index != self._index)
            if prefix or id(x) not in self._seen:
                has_gradient = forms[key].has_gradient and not is_held(key)
                place = self.add(f"{prefix}{name_of(key)}".rstrip("_"), x, has_gradient)
                self._seen[id(x)] = place
            self._given.append(((index, key), (pair.twin, other), self._seen[id(x)]))

    def differentiate(self, weights: Iterable[str]) -> None:
        prefix = self._scene.formula.calls[self._index].path + "."
        for name in weights:
            x = self._scene.formula.values[name]
            self._weights[name] = self.add(name.removeprefix(prefix), x, True)

    def below(self, index: int) -> str:
        """A call's path from this one."""
        calls = self._scene.formula.calls
        path = calls[index].path.removeprefix(calls[self._index].path + ".")
        return path + f"#{calls[index].number + 1}" * bool(calls[index].number)

    def scripts(self, pinned: Collection[int]) -> tuple[Script, Script]:
        """The formula's and the kernel's."""
        scene, index = self._scene, self._index
        call, pair = scene.formula.calls[index], scene.pair(index)
        twin = scene.kernel.calls[pair.twin]
        shapes = {i: tuple(self.tensors[i].shape) for _, _, i in self._given}
        writable = frozenset(key for key in call.after or () if key[0] == ARGUMENTS)
        theirs = frozenset(twin.before if twin.after is None else twin.after)
        if call.parent is None:  # These are the user's, which a kernel must leave as they are.
            free = {key for key in call.before if key in writable or key[1] in scene.scratch}
            theirs = frozenset(filter(is_held, theirs)) | {pair.before.get(k, k) for k in free}
        ours = Script(
            index,
            {place: i for place, _, i in self._given},
            self._weights,
            frozenset(pinned),
            shapes,
            writable,
        )
        return ours, Script(
            pair.twin,
            {place: i for _, place, i in self._given},
            {scene.kernel.weights.same[name]: i for name, i in self._weights.items()},
            frozenset(scene.pair(one).twin for one in pinned),
            shapes,
            theirs,
        )


def trial_of(
    scene: Scene,
    index: int,
    pinned: Sequence[int],
    answered: Collection[int],
    *,
    has_backward: bool,
    is_by_bits: bool = False,
    is_sampled: bool = True,
) -> Trial:
    """`answered` holds the calls that are judged by themselves, with their weights' gradients.
    Without `is_sampled`, a reference samples only where propagating will not do.

    Raises `NoTrial`.
    """
    recording, calls, arrays = scene.formula, scene.formula.calls, Arrays(scene, index)
    for one in pinned:
        arrays.give(one, RESULT)
    live = [index, *(i for i in within(calls, index, pinned.__contains__) if i not in pinned)]
    own = [index, *(i for i in within(calls, index, answered.__contains__) if i not in answered)]
    constants = {name: recording.values[name].numel() for i in live for name in calls[i].weights}
    wanted = {name for i in own for name in calls[i].weights} & recording.differentiated
    wanted = wanted if has_backward else set()
    weights = sorted(wanted & scene.kernel.weights.same.keys(), key=lambda x: (constants[x], x))

    # A first run shows what the results are, and how much memory their reference takes.
    script, sizes = arrays.scripts(pinned)[0], [x.numel() for x in arrays.tensors]
    meters = [MemoryMeter(math.inf, sizes, keeps_graph=keeps) for keeps in (False, True)]
    with torch.no_grad(), meters[0], meters[1]:
        found = _run(recording, script, arrays.tensors)
    forward, backward = (meter.estimate for meter in meters)

    def needs(steps: int, differentiated: Collection[str]) -> tuple[int, int]:
        """The bytes for propagating, and all that the reference may take."""
        rest = [size for name, size in constants.items() if name not in differentiated]
        moving = steps + _DIFFERENTIATED * (sum(constants.values()) - sum(rest))
        held = _CONSTANT * sum(rest) + _LARGEST * max(rest, default=0)
        return moving, _with_sampling(moving) + held

    most = math.inf if is_by_bits else MOST_BYTES
    fits = has_backward and needs(backward, ())[1] <= most
    while weights and not (fits and needs(backward, set(weights))[1] <= most):
        weights.pop()
    memory, total = needs(backward if fits else forward, set(weights))
    most_sampled = _SMALL if calls[index].children else _CLAIMED_SMALL
    is_light = memory <= most_sampled and sum(constants.values()) <= FEW_WEIGHTS
    arrays.differentiate(weights)
    # A case needs an array, and its widest floating one sets the reference's own accuracy.
    is_untyped = scene.dtype == "float64" and not any(x.is_floating_point() for x in arrays.tensors)
    if is_untyped or not arrays.tensors:
        arrays.add("unused", torch.zeros(1, dtype=getattr(torch, scene.dtype)), False)

    outputs = _outputs(scene, index, pinned, arrays, found)
    results = [found[place] for place in outputs]
    is_finite = all(bool((computable(y).abs() < math.inf).all() or _is_masking(y)) for y in results)
    if not outputs or (pinned and not is_finite and scene.is_typical):
        raise NoTrial("it has no result that both sides give")
    seeded = tuple(_is_seeded(recording, index, place) for place in outputs)
    has_gradient = fits and any(seeded)
    roles = [replace(x, differentiable=x.has_gradient and has_gradient) for x in arrays.roles]
    ours, theirs = arrays.scripts(pinned)
    pair = scene.pair(index)
    kept = scene.kernel.calls[pair.twin].before.items()
    own_masks = [x for key, x in kept if key not in pair.before.values() and not is_held(key)]
    formula = LayerFormula(
        recording=scene.number,
        op=scene.op,
        dtype=scene.dtype,
        script=ours,
        arguments=tuple(roles),
        outputs={place: name for place, (_, name) in outputs.items()},
        seeded=seeded,
        memory=_SMALL if is_light and is_sampled else max(memory, _SMALL + 1),
        fixed=frozenset(n for form in own_masks for n in form.shape),
        threads=scene.threads,
        is_by_bits=is_by_bits,
    )
    case = Case(
        tuple(map(to_array, arrays.tensors)),
        grad=any(role.has_gradient for role in roles),
        traits=() if is_finite else (NON_FINITE,),
        is_typical=scene.is_typical,
        outputs=tuple(Output(tuple(y.shape), dtype_name(y)) for y in results),
        memory=0 if is_by_bits else total,
    )
    adapter = LayerAdapter(scene.source, theirs, tuple(place for place, _ in outputs.values()))
    left_out = tuple(sorted(wanted - set(weights))) if has_gradient else ()
    return Trial(formula, adapter, case, left_out, has_backward and not fits and any(seeded))


def _with_sampling(memory: int) -> int:
    """A reference does not sample a case for which that would take more than 2 GiB."""
    return int(_SAMPLING * memory) if _SAMPLING * memory <= 2**31 else memory


def _is_masking(y: Tensor) -> bool:
    return bool(y.is_floating_point() and (computable(y) < math.inf).all())


def _run(recording: Recording, script: Script, tensors: Sequence[Tensor]) -> dict[Place, Tensor]:
    formula = as_formula(lambda _: replay(recording, script, tensors), ["nothing"])
    try:
        found: dict[Place, Tensor] = formula.returned([None])
    except Exception as error:
        raise NoTrial(f"it does not run apart from the model ({summarize(error)})") from error
    return found


def _outputs(
    scene: Scene, index: int, pinned: Sequence[int], arrays: Arrays, found: Mapping[Place, Tensor]
) -> dict[Place, tuple[Place, str]]:
    """For each of the formula's results: the kernel's, and a name."""
    calls, pair, same = scene.formula.calls, scene.pair(index), scene.kernel.weights.same
    keys: dict[Key, Key] = {
        key: other
        for key, other in pair.after.items()
        if not (index == 0 and key[0] == ARGUMENTS and key[1] in scene.scratch)
    }
    keys |= {
        (STATE, name): (STATE, same[name])
        for name in sorted(scene.formula.written & calls[index].weights)
        if same.get(name) in scene.kernel.written and not name.endswith("batches_tracked")
    }
    # What a pinned layer would have put into a cache is missing, or is as it was before.
    keys = {
        key: other
        for key, other in keys.items()
        if (index, key) in found and not (is_held(key) and _is_below(scene, pinned, key))
    }
    is_single = sum(key[0] == RESULT and not is_held(key) for key in keys) == 1

    def name(key: Key) -> str:
        if key[0] != RESULT:
            return name_of(key)
        return "output" if is_single and not is_held(key) else f"output {name_of(key)}"

    outputs = {(index, key): ((pair.twin, other), name(key)) for key, other in keys.items()}
    for one in pinned:
        below, twin = arrays.below(one), scene.pair(one).twin
        for key, other in scene.pair(one).before.items():
            if (one, key) in found and key in calls[one].read and not is_held(key):
                outputs[one, key] = (twin, other), f"argument {name_of(key)} of {below}"
    return outputs


def _is_below(scene: Scene, pinned: Sequence[int], key: Key) -> bool:
    """Whether one of the pinned calls makes this part of an object."""
    made = (other for one in pinned for other in scene.formula.calls[one].after or ())
    return any(is_held(other) and other[2:] == key[2:] for other in made)


def _is_seeded(recording: Recording, index: int, place: Place) -> bool:
    """A sound kernel may fill a cache or a buffer where autograd does not see it."""
    call, key = recording.calls[place[0]], place[1]
    if is_held(key) or (place[0] == index and key[0] != RESULT):
        return False
    return (call.before if key[0] == ARGUMENTS else call.after or {})[key].has_gradient
