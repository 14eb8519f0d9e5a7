"""Runs an opaque function on NumPy's arrays, and says what came of it."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from opcheck.conformance.bounds.opaque.results import Run
from opcheck.conformance.model import KNOWN_DTYPES, Form, Output, is_inexact, located, summarize
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import identical
from opcheck.conformance.specs.opaque.calling.libraries import (
    LIBRARIES,
    Framework,
    NumPy,
    library_of,
)

T = TypeVar("T")
_MOST_RESULTS = 64


class Crashed(Exception):
    """A step ended the process that ran it, or never returned."""


class Place(Protocol):
    """Where a function runs."""

    def call(self, step: Callable[..., T], *arguments: Any) -> T:
        """Raises `Crashed`."""

    def renew(self) -> None:
        """Forget whatever earlier steps have done to it."""


class Here:
    def call(self, step: Callable[..., T], *arguments: Any) -> T:
        return step(*arguments)

    def renew(self) -> None:
        """The process is the user's."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What one call gave."""

    error: str = ""
    has_crashed: bool = False
    outputs: tuple[Output, ...] = ()
    values: tuple[Array, ...] = ()
    """Only on request."""
    picks: tuple[str, ...] | None = None
    """The indices of its tensors, unless the result is one tensor or a flat sequence of several."""
    lost: int = 0
    """The number of entries that are not finite."""
    written: Mapping[int, Output] | None = None
    """The arrays that it changed, by their places."""
    varies: Literal["", "random", "unwritten"] = ""
    recorded: tuple[bool, ...] = ()
    """For each output, whether it has a backward pass."""

    @property
    def size(self) -> int:
        return sum(math.prod(y.shape) for y in self.outputs)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


@dataclass(frozen=True, eq=False)
class Function:
    target: Callable[..., Any] | str
    """Itself, or the dotted name of a framework's."""
    takes: str
    """The library whose arrays it takes."""

    @cached_property
    def _library(self) -> NumPy:
        return LIBRARIES[self.takes]

    def _bound(self, form: Form) -> Callable[..., Any]:
        return form.of(located(self.target)[1] if isinstance(self.target, str) else self.target)

    def _tensors(self, result: Any, path: str = "") -> Iterator[tuple[str, Any]]:
        if self._library.is_result(result) or (self.takes == "numpy" and library_of(result)):
            yield path, result
        elif isinstance(result, list | tuple | dict):
            for key, item in result.items() if isinstance(result, dict) else enumerate(result):
                yield from self._tensors(item, f"{path}[{key!r}]")

    def _arrays(self, tensors: Sequence[Any]) -> list[Array]:
        return [(library_of(y) or self._library).to_array(y) for y in tensors]

    def runner(self, form: Form, params: Mapping[str, Any], written: Sequence[int]) -> Run:
        """Its results end with the arrays at the places `written`."""
        call = self._bound(form)

        def run(arrays: Sequence[Array]) -> Sequence[Array] | None:
            tensors = list(map(self._library.from_array, arrays))
            try:
                with _quietly():
                    results = [y for _, y in self._tensors(call(*tensors, **params))]
                return self._arrays([*results, *(tensors[i] for i in written)])
            except Exception:
                return None

        return run

    def trial(
        self,
        form: Form,
        arrays: Sequence[Array],
        params: Mapping[str, Any],
        leaves: Sequence[int] = (),
        with_values: bool = False,
    ) -> Trial:
        """`leaves` are the places of the arrays that may need a gradient."""
        call = self._bound(form)
        with _quietly():
            try:
                first = self._once(call, arrays, params)
            except Exception as error:
                return Trial(error=summarize(error))
            try:
                first = replace(first, varies=self._varies(first, call, arrays, params))
                recorded = self._recorded(call, arrays, params, leaves)[0] if leaves else ()
            except Exception:  # The judging of its gradients will meet this too.
                recorded = tuple(is_inexact(y.dtype) for y in first.outputs)
        return replace(first, recorded=recorded, values=first.values * with_values)

    def _once(self, call: Callable[..., Any], arrays: Sequence[Array], params: Any) -> Trial:
        tensors = list(map(self._library.from_array, arrays))
        result = call(*tensors, **params)
        found = dict(self._tensors(result))
        values, after = self._arrays(list(found.values())), self._arrays(tensors)
        if len(values) > _MOST_RESULTS or any(y.dtype.name not in KNOWN_DTYPES for y in values):
            raise ValueError("its results are too many, or no numbers")
        is_flat = isinstance(result, list | tuple) and 1 < len(result) == len(found)
        is_flat = is_flat and list(found) == [f"[{i}]" for i in range(len(found))]
        written = {i: x for i, x in enumerate(after) if not identical(x, arrays[i])}
        return Trial(
            outputs=tuple(Output(y.shape, y.dtype.name) for y in values),
            values=(*values, *written.values()),
            picks=None if is_flat or list(found) in ([], [""]) else tuple(found),
            lost=sum(int(np.sum(~np.isfinite(y))) for y in (*values, *written.values())),
            written={i: Output(x.shape, x.dtype.name) for i, x in written.items()},
        )

    def _varies(
        self, first: Trial, call: Callable[..., Any], arrays: Sequence[Array], params: Any
    ) -> Literal["", "random", "unwritten"]:
        is_users = not isinstance(self.target, str)
        if not is_users:  # A user's generators are left alone.
            self._library.seed(0)
        values = self._once(call, arrays, params).values
        if not is_users and self._library.next_draws() != self._first_draws:
            return "random"
        if len(values) == len(first.values) and all(map(identical, values, first.values)):
            return ""
        return "random" if is_users else "unwritten"

    @property
    def _first_draws(self) -> tuple[float, ...]:
        self._library.seed(0)
        return self._library.next_draws()

    def _recorded(
        self, call: Callable[..., Any], arrays: Sequence[Array], params: Any, places: Sequence[int]
    ) -> tuple[tuple[bool, ...], list[Any], list[Any]]:
        library = self._library
        assert isinstance(library, Framework)
        leaves = {i: library.leaf(arrays[i]) for i in places}
        tensors = [
            leaves[i].clone() if i in leaves else library.from_array(x)
            for i, x in enumerate(arrays)
        ]
        results = [y for _, y in self._tensors(call(*tensors, **params))]
        pairs = zip(results, self._arrays(results), strict=True)
        recorded = tuple(library.needs_gradient(y) and is_inexact(x.dtype.name) for y, x in pairs)
        return recorded, results, list(leaves.values())

    def gradients(
        self, form: Form, arrays: Sequence[Array], params: Any, places: Sequence[int]
    ) -> dict[int, bool] | str:
        """For each array that gets a gradient, whether that is other than zero; or the error."""
        library = self._library
        assert isinstance(library, Framework)
        with _quietly():
            try:
                recorded, results, leaves = self._recorded(
                    self._bound(form), arrays, params, places
                )
                outputs = [y for y, is_used in zip(results, recorded, strict=True) if is_used]
                ramps = (
                    np.linspace(1, 2, y.size, dtype=y.dtype).reshape(y.shape)
                    for y in self._arrays(outputs)
                )
                seeds = list(map(library.from_array, ramps))
                found = library.gradients(outputs, seeds, leaves) if outputs else []
                pairs = zip(places, found, strict=False)
                return {i: bool(library.to_array(g).any()) for i, g in pairs if g is not None}
            except Exception as error:
                return summarize(error)
