"""From a line of a file of calls, which has only shapes and dtypes, to an example with values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.files.call_lines import CallLine, DtypeName, TensorForm
from opcheck.conformance.model import DTYPES, FLOAT8S, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.example import Example, Source, example_of
from opcheck.conformance.specs.opaque.finding import values
from opcheck.conformance.specs.opaque.finding.explorer import INDICES, Explorer, readings

MOST_ENTRIES = 2**22
_RANGES = ((-2.0, 2.0), (0.1, 0.9), (1.1, 2.0))
_INDEX_GUESSES = ("distinct", "zeros", "ones")


def _blank(x: Any) -> Array | None:
    """It takes no memory."""
    if not isinstance(x, TensorForm):
        return None
    if x.dtype not in DTYPES or x.dtype in FLOAT8S:
        raise ValueError(f"opcheck makes no tensor of {x.dtype}")
    if math.prod(n or 1 for n in x.shape) >= 2**56 or math.prod(x.shape) > MOST_ENTRIES:
        raise ValueError(f"a tensor has more than {MOST_ENTRIES:,} entries, the limit")
    return np.broadcast_to(np.ones((), x.dtype), x.shape)


def _with_dtypes(x: Any, package: str) -> Any:
    if isinstance(x, list | tuple):
        return type(x)(_with_dtypes(item, package) for item in x)
    return Source(f"{package}.{x.name}") if isinstance(x, DtypeName) else x


def example_for(explorer: Explorer, line: CallLine, names: Sequence[str]) -> Example | str:
    """With a range for its numbers, and with indices, on which the function runs. Or why not."""
    package = line.function.partition(".")[0]
    args = _with_dtypes(list(line.args), package)
    kwargs = {key: _with_dtypes(x, package) for key, x in line.kwargs.items()}
    try:
        blank = replace(example_of(args, kwargs, names, _blank), line=str(line))
    except ValueError as refusal:
        return str(refusal)
    if not blank.arrays:
        return "it passes no tensor"
    best, error = None, ""
    for example in _candidates(explorer, blank):
        draw = Draw(example.lead.dtype.name, line.text)
        trial = explorer.exact(values.redrawn(example, draw, "range"))
        if trial.varies == "random":
            return "it draws random numbers"
        if not (trial.error or trial.outputs or trial.written):
            return "it returns no tensor"
        if not (trial.error or trial.lost):
            return example
        best, error = best or (None if trial.error else example), error or trial.error
    first = next(_candidates(explorer, blank))
    # With no index to get wrong, an exception is the function's own, and its case will show it.
    has_indices = any(x.size and x.dtype.kind in "iu" for x in _others(first))
    if best or not has_indices:
        return best or first
    return f"no values were found that it takes ({error})"


def _others(example: Example) -> list[Array]:
    return [x for name, x in example.arrays.items() if name not in example.tested]


def _candidates(explorer: Explorer, blank: Example) -> Iterator[Example]:
    for tested, widest, _ in readings(blank, may_promote=False):
        example = replace(blank, tested=tested, widest=widest)
        example = replace(example, dtypes=(example.lead.dtype.name,))
        has_indices = any(x.dtype.kind in "iu" for x in _others(example))
        for guess in _INDEX_GUESSES[: None if has_indices else 1]:
            others = [name for name in example.arrays if name not in tested]
            filled = example.with_arrays({x: _filled(example, x, guess) for x in others})
            for low, high in _RANGES:
                yield replace(
                    filled, kinds={x: _kind(explorer, filled, x, low, high) for x in tested}
                )
            if example.lead.ndim > 1 and example.lead.shape[-1] == example.lead.shape[-2]:
                kinds = {x: _kind(explorer, filled, x, *_RANGES[0]) for x in tested}
                kinds[tested[0]] = replace(kinds[tested[0]], structure="definite")
                yield replace(filled, kinds=kinds)


def _kind(explorer: Explorer, example: Example, name: str, low: float, high: float) -> values.Kind:
    kind = explorer.kind_of(name, np.array(0.5))
    if kind.is_pinned:
        low, high = _RANGES[1]
        kind = replace(kind, structure="shares" if example.params.get("soft_label") else "")
    if not is_inexact(example.arrays[name].dtype.name):
        is_count = INDICES.fullmatch(name) or name != example.tested[0]
        low, high = (1, 2) if is_count else (-7, 7) if low < 0 else (0, 1) if low < 1 else (1, 2)
    return replace(kind, low=low, high=high, is_pinned=True)


def _filled(example: Example, name: str, guess: str) -> Array:
    x = example.arrays[name]
    if x.dtype.kind not in "iu":
        return np.asarray(np.arange(x.size).reshape(x.shape) % 3 > 0).astype(x.dtype)
    # An index is in range on any axis if it is below the shortest that leaves it a choice.
    lengths = [n for tested in example.tested for n in example.arrays[tested].shape if n > 1]
    ramp = np.arange(x.size).reshape(x.shape) % min(lengths, default=1)
    return np.asarray(ramp if guess == "distinct" else ramp * 0 + (guess == "ones")).astype(x.dtype)
