"""`unit_test`: the test of one of Paddle's functions, from a reference. It is tried first."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from string import Template
from typing import TypeAlias

from opcheck.conformance.authoring.functions import find_api
from opcheck.conformance.authoring.unit_tests import variants
from opcheck.conformance.authoring.unit_tests.references import Reference, find_reference
from opcheck.conformance.authoring.unit_tests.trial import WRONG, trial_of
from opcheck.conformance.authoring.unit_tests.variants import TESTABLE, Variant
from opcheck.conformance.authoring.writing import Written, assignments, call_source, in_a_docstring
from opcheck.conformance.backends import is_installed, not_installed
from opcheck.conformance.model import UsageError, framework_of, is_inexact, unknown
from opcheck.conformance.model.deadline import time_limit
from opcheck.conformance.specs.opaque.api.docstrings import is_in_place
from opcheck.conformance.workers.supervisor import SET_UP_TIMEOUT

Failures: TypeAlias = dict[str, str]
"""For each test of a class that fails, the reason."""

_TESTS = ("test_dynamic", "test_static", "test_dynamic_grad", "test_static_grad")
_REFUSAL = re.compile(r"(?i)is not registered|data ?type|dtype")
_MOST_FAILURES_TOLD = 4


def unit_test(
    name: str, target: str | None = None, inputs: str | None = None, dtypes: Sequence[str] = ()
) -> Written:
    """target: the reference, as FILE.py:FUNC or DESIGN.md:FUNC. By default one is sought.
    inputs: FILE.py:FUNC, which gives an example.
    dtypes: by default, those that the function's docstring names and that it takes.
    """
    for dtype in set(dtypes) - set(TESTABLE):
        raise unknown("dtype", dtype, TESTABLE)
    if framework_of(name) == "torch":
        raise UsageError(f"--test writes a test for Paddle, and {name} is torch's")
    if is_in_place(name):
        raise UsageError(f"{name} works in place. Write the test of {name[:-1]}, and adapt it.")
    if not is_installed("paddle"):
        raise UsageError(f"the test is tried before it is written, and {not_installed('paddle')}")
    api = find_api(name, ["paddle"])
    op = api.op if api else name if framework_of(name) else f"paddle.{name}"
    with time_limit(SET_UP_TIMEOUT, f"running the reference of {op}"):
        reference = find_reference(name, api, target, inputs)
    wanted, further = variants.likely_dtypes(api, reference.example)
    wanted, further = (list(dict.fromkeys(dtypes)), []) if dtypes else (wanted, further)
    found = list(variants.of_dtypes(reference, api, [*wanted, *further]))
    if not found:
        raise UsageError(f"{reference.quoted.label} has no value in {', '.join(wanted)}")
    notes = [f"Its reference is {reference.quoted.label}.", *reference.quoted.notes]
    if lacking := [x for x in wanted if x not in {variant.dtype for variant in found}]:
        notes.append(f"Left out {', '.join(lacking)}: the reference has no value there.")
    results = dict(zip(found, _results(op, reference, found), strict=True)) if api else {}
    if api and not dtypes:
        results = _taken(op, results, further, notes)
        found = list(results)
    if empty := variants.with_empty_input(reference, found[0]):
        found.append(empty)
        results |= {empty: _results(op, reference, [found[0], empty], 1)[0]} if api else {}
    else:
        notes.append("It has no empty case: the reference has no finite value on one.")
    source = _source(op, reference, found)
    notes += _on_coverage(op, reference, found)
    if api is None:
        return Written(source, [*notes, f"It was not run, and fails: this Paddle has no {op}."])
    return Written(source, [*notes, _on_outcome(op, results)])


def _results(
    op: str, reference: Reference, classes: Sequence[Variant], first: int = 0
) -> list[Failures]:
    with trial_of(_source(op, reference, classes)) as trial:
        return [
            {test: why for test in _TESTS if (why := trial.failure(name, test))}
            for name in _class_names(op, classes)[first:]
        ]


def _taken(
    op: str, results: dict[Variant, Failures], further: Sequence[str], notes: list[str]
) -> dict[Variant, Failures]:
    """Less what the installed function refuses. `further` are dtypes that it does not promise."""
    kept: dict[Variant, Failures] = {}
    for variant, failures in results.items():
        dtype, refused = variant.dtype, {test for test, why in failures.items() if _is_refusal(why)}
        if dtype in further and failures:
            if not refused:
                notes.append(f"Left out {dtype}, which {op} does not document: its tests fail.")
        elif not refused:
            kept[variant] = failures
        elif all(test.endswith("_grad") for test in refused):
            others = {test: why for test, why in failures.items() if not test.endswith("_grad")}
            kept[replace(variant, differentiated=())] = others
            notes.append(f"It checks no gradient in {dtype}: the backward pass refuses that.")
        elif dtype == "float16":
            kept[replace(variant, needs_gpu=True)] = {}
        else:
            notes.append(f"Left out {dtype}: {op} refuses it, in one mode or both.")
    # If it refuses every dtype, the reason is no dtype, and the reader should see it.
    if all(variant.needs_gpu for variant in kept):
        notes[:] = (note for note in notes if "refuses it" not in note)
        return {variant: x for variant, x in results.items() if variant.dtype not in further}
    return kept


def _on_coverage(op: str, reference: Reference, classes: Sequence[Variant]) -> Iterator[str]:
    everywhere, on_gpu = (
        ", ".join(dict.fromkeys(x.dtype for x in classes if x.needs_gpu == flag))
        for flag in (False, True)
    )
    parts = [everywhere, f"on a GPU alone, {on_gpu}" * bool(on_gpu)]
    yield f"Its dtypes: {'; '.join(filter(None, parts))}."
    if any(is_inexact(variant.dtype) for variant in classes):
        checked = {name for variant in classes for name in variant.differentiated}
        if lacking := [name for name in reference.example.tested if name not in checked]:
            yield f"It checks no gradient of {', '.join(lacking)}: {op} gives none."


def _on_outcome(op: str, results: dict[Variant, Failures]) -> str:
    failures = [
        f"\n  {name}.{test}: {why[:200]}"
        for name, own in zip(_class_names(op, list(results)), results.values(), strict=True)
        for test, why in own.items()
    ]
    if failures:
        told = "".join(failures[:_MOST_FAILURES_TOLD])
        return f"It was run, and fails in {len(failures)} of its tests:{told}"
    if all(variant.needs_gpu for variant in results):
        return "Without a GPU it skips every test."
    return "It was run, and passes."


def _is_refusal(failure: str) -> bool:
    return not failure.startswith(WRONG) and _REFUSAL.search(failure) is not None


def _class_names(op: str, classes: Sequence[Variant]) -> list[str]:
    """The first is the base of the others."""
    base = "Test" + "".join(map(str.capitalize, op.rpartition(".")[2].split("_"))) + "API"
    return [base, *(base + variant.suffix for variant in classes[1:])]


def _source(op: str, reference: Reference, classes: Sequence[Variant]) -> str:
    example, quoted = reference.example, reference.quoted
    names = _class_names(op, classes)
    template = resources.files(__package__).joinpath("base_class.py.in").read_text("utf-8")
    symmetric = [
        x for x in example.tested if example.kinds[x].structure in ("symmetric", "definite")
    ]
    base = Template(template).substitute(
        class_name=names[0],
        numbers=_listed(example.tested),
        symmetric=_listed(symmetric),
        settings="\n".join(_settings(classes[0], None)),
        arrays=", ".join(example.arrays),
        api_call=call_source(op, example),
        reference_call="\n".join(f"        {line}" for line in _reference_call(reference)),
    )
    blocks = [*quoted.statements, base.rstrip()]
    for place, variant in enumerate(classes[1:], 1):
        parent = next((i for i in range(place) if classes[i].arrays is variant.arrays), 0)
        lines = _settings(variant, classes[parent])
        blocks.append("\n".join([f"class {names[place]}({names[parent]}):", *lines]))
    blocks.append('if __name__ == "__main__":\n    unittest.main()\n')
    about = in_a_docstring(f"{op}, against {quoted.callee}.")
    return "\n\n\n".join([f'"""{about}"""\n\n{_imports(reference)}', *blocks])


def _imports(reference: Reference) -> str:
    """In Paddle's order: the standard library, others, and its own."""
    groups: list[set[str]] = [set(), {"import unittest"}, {"import numpy as np"}, {"import paddle"}]
    if reference.quoted.has_annotations:
        groups[0].add("from __future__ import annotations")
    for line in reference.quoted.imports:
        package = line.split()[1].partition(".")[0]
        groups[1 if package in sys.stdlib_module_names else 2 + (package == "paddle")].add(line)
    ordered = (sorted(group, key=lambda x: (x.startswith("from"), x)) for group in groups if group)
    return "\n\n".join(map("\n".join, ordered))


def _reference_call(reference: Reference) -> Iterator[str]:
    example = reference.example
    for name in example.arrays if reference.takes_tensors else ():
        yield f"{name} = paddle.to_tensor({name}, place=paddle.CPUPlace())"
    yield f"return {call_source(reference.quoted.callee, example, reference.keywords)}"


def _settings(variant: Variant, parent: Variant | None) -> Iterator[str]:
    """The lines of a class in which it differs from its parent."""

    def texts(one: Variant) -> dict[str, str]:
        return {
            "dtype": f'"{one.dtype}"',
            "differentiated": _listed(one.differentiated),
            "needs_gpu": str(one.needs_gpu),
            "shapes": str(dict(one.shapes)).replace("'", '"'),
        }

    for key, text in texts(variant).items():
        if parent is None or texts(parent)[key] != text:
            yield f"    {key} = {text}"
    if parent is None or parent.arrays is not variant.arrays:
        yield "\n    def get_inputs(self):"
        yield from assignments(variant.arrays, 8)
        entries = ", ".join(f'"{name}": {name}' for name in variant.arrays)
        yield f"        return {{{entries}}}"


def _listed(names: Sequence[str]) -> str:
    return str(list(names)).replace("'", '"')
