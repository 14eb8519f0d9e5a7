"""Opens the JSON of a run, a gate, a sweep or a benchmark, and refuses one that is damaged."""

import dataclasses
import json
import typing
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeAlias

from opcheck.conformance.bench.result import BenchResult
from opcheck.conformance.results import Report, Witness
from opcheck.conformance.sweep.result import SweepResult
from opcheck.reports import bench, gate_json, results_json, sweep
from opcheck.reports.gate import GateResult
from opcheck.reports.results_json import UnreadableReport
from opcheck.reports.results_text import describe_input

Saved: TypeAlias = Report | GateResult | SweepResult | BenchResult


def read(data: bytes) -> Saved:
    """Raises `UnreadableReport`, whose text completes "cannot open FILE: "."""
    if not data.strip():
        raise UnreadableReport("it is empty")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UnreadableReport(f"it is not JSON ({error}); save it with --format json") from None
    readers: dict[str, Callable[[Any], Saved]] = {
        "run": results_json.from_document,
        "gate": gate_json.from_document,
        "sweep": sweep.read_sweep,
        "bench": bench.read_bench,
    }
    is_report = isinstance(document, dict) and document.keys() & {"kind", "results"}
    kind = str(document.get("kind", "run")) if is_report else ""
    if kind not in readers:
        raise UnreadableReport("it is not the JSON of `opcheck run`, `gate`, `sweep` or `bench`")
    try:
        saved = readers[kind](document)
        _test_of_fields(type(saved))(saved)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        said = str(error).startswith("it ")  # A reader's own refusal.
        raise UnreadableReport(str(error) if said else f"it is damaged: {error}") from None
    return saved


@cache
def _test_of(hint: Any) -> Callable[[Any], bool]:
    """Whether a value has the annotated type. For a field that has not, it raises `TypeError`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return arguments.__contains__
    if dataclasses.is_dataclass(hint):
        return _test_of_fields(hint)
    tests = [_test_of(argument) for argument in arguments if argument is not ...]
    if origin in (UnionType, typing.Union):
        return lambda value: any(test(value) for test in tests)
    if origin is tuple:  # Their members are all of one type.
        return lambda value: isinstance(value, tuple) and all(map(tests[0], value))
    if origin is Mapping:
        return lambda value: isinstance(value, dict) and all(map(tests[1], value.values()))
    kinds: Any = {float: (int, float), Any: object}.get(hint, hint)
    return lambda value: isinstance(value, kinds)


def _test_of_fields(kind: Any) -> Callable[[Any], bool]:
    tests = [(name, _test_of(hint)) for name, hint in typing.get_type_hints(kind).items()]

    def test(record: Any) -> bool:
        if not isinstance(record, kind):
            return False
        for name, fits in tests:
            if not fits(value := getattr(record, name)):
                raise TypeError(f'"{name}" cannot be {value!r:.60}')
        if kind is Witness:
            describe_input(record)  # Its inputs are plain JSON, which only reading them tests.
        return True

    return test
