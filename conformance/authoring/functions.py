"""The installed function that a name stands for, and the calls that its docstring shows."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opcheck.conformance.apis.specs import api_of
from opcheck.conformance.backends import is_installed
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import UsageError, framework_of, is_inexact, located
from opcheck.conformance.specs.opaque.api import docstrings
from opcheck.conformance.specs.opaque.api.builder import Api
from opcheck.conformance.specs.opaque.calling.example import Example
from opcheck.conformance.specs.opaque.calling.function import Crashed
from opcheck.conformance.specs.opaque.finding import shapes, values
from opcheck.conformance.specs.opaque.finding.explorer import Explorer

_HOMES = {
    "paddle": ("", "nn.functional.", "linalg.", "fft.", "signal."),
    "torch": ("", "nn.functional.", "linalg.", "fft.", "special."),
}
_MOST_EXAMPLES = 6
MOST_ENTRIES = 4096
"""Of an example that is written out."""


def find_api(name: str, frameworks: Sequence[str]) -> Api | None:
    """From a whole name, or from one such as `gelu` or `linalg.det`."""
    own = framework_of(name)
    for framework in filter(is_installed, [own] if own else frameworks):
        names = [name] if own else [f"{framework}.{home}{name}" for home in _HOMES[framework]]
        try:
            found = api_of(f"{framework}.abs").place.call(_first_present, names)
        except Crashed as error:
            raise UsageError(f"{framework} failed to import: {error}") from None
        if found:
            return api_of(found)
    return None


def _first_present(names: Sequence[str]) -> str | None:
    for name in names:
        try:
            if not inspect.ismodule(located(name)[1]):
                return name
        except UsageError:
            continue
    return None


def documented_examples(api: Api) -> Iterator[Example]:
    """Those that run, with small shapes and drawn values. Those with most arguments come first."""
    try:
        found = api.place.call(docstrings.examples_of, api.op, api.description.positional)
    except (Crashed, UsageError):
        return
    finally:
        api.place.renew()
    found.sort(key=lambda x: (-len(x.arrays), -len(x.params), -min(x.size, 12)))
    for given in found[:_MOST_EXAMPLES]:
        if isinstance(example := api.explorer.with_roles(_by_position(api, given)), Example):
            if example.lead.ndim < 2:
                example = shapes.with_batch(api.explorer, example, 2) or example
            example = shapes.regular(api.explorer, example, frozenset())
            if example.size <= MOST_ENTRIES and (drawn := _telling(api.explorer, example)):
                yield rounded(api.explorer, drawn)


def _telling(explorer: Explorer, example: Example) -> Example | None:
    """With the boldest values whose results differ much: a clip to (3, 5) flattens small ones."""
    candidates = list(values.ladder(example, Draw(example.lead.dtype.name, example.outline)))
    if is_inexact(example.lead.dtype.name):  # For a function such as isnan.
        special = candidates[0].lead.copy()
        special.flat[:3] = [np.nan, np.inf, -np.inf][: special.size]
        candidates.append(candidates[0].with_arrays({example.tested[0]: special}))
    found = (explorer.first_valid([x], with_values=True) for x in candidates)
    variety = {x: len(np.unique(trial.values[0])) for x, trial in filter(None, found)}
    most = max(variety.values(), default=0)
    return next((x for x, count in variety.items() if 2 * count > most), None)


def _by_position(api: Api, example: Example) -> Example:
    """Its tensors, as far as they can go so: a reference may have other names for them."""
    positional = list(example.positional)
    for name in api.description.positional[len(positional) :]:
        if name not in example.sources:
            break
        positional.append(name)
    return replace(example, positional=tuple(positional))


def rounded(explorer: Explorer, example: Example) -> Example:
    """To three decimals, which read better, if the function takes them too."""
    arrays = {name: example.arrays[name] for name in example.tested}
    short = {k: np.asarray(x.round(3)) for k, x in arrays.items() if is_inexact(x.dtype.name)}
    return (explorer.first_valid([example.with_arrays(short)]) or (example,))[0]
