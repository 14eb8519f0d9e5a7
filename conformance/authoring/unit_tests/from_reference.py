"""`unit_test`: the test of one of Paddle's functions, from a reference. It is tried first."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from string import Template

from opcheck.conformance.authoring.functions import find_api
from opcheck.conformance.authoring.unit_tests import variants
from opcheck.conformance.authoring.unit_tests.references import Reference, find_reference
from opcheck.conformance.authoring.unit_tests.trial import WRONG, trial_of
from opcheck.conformance.authoring.unit_tests.variants import TESTABLE, Variant
from opcheck.conformance.authoring.writing import (
    Written,
    assignments,
    call_source,
    in_a_docstring,
)
from opcheck.conformance.backends import is_installed, not_installed
from opcheck.conformance.files import printable
from opcheck.conformance.model import UsageError, framework_of, is_inexact, unknown
from opcheck.conformance.specs.opaque.api.docstrings import is_in_place

_OF_VALUES, _OF_GRADIENTS = (
    ("test_dynamic", "test_static"),
    ("test_dynamic_grad", "test_static_grad"),
)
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
    reference = find_reference(name, api, target, inputs)
    wanted = list(dict.fromkeys(dtypes)) or variants.likely_dtypes(api, reference.example)
    found = list(variants.of_dtypes(reference, api, wanted))
    if not found:
        raise UsageError(f"{reference.quoted.label} has no value in {', '.join(wanted)}")
    notes = [f"Its reference is {reference.quoted.label}.", *reference.quoted.notes]
    if lacking := [x for x in wanted if x not in {variant.dtype for variant in found}]:
        notes.append(f"Left out {', '.join(lacking)}: the reference has no value there.")
    if empty := variants.with_empty_input(reference, found[0]):
        found.append(empty)
    else:
        notes.append("It has no empty case: the reference has no finite value on one.")
    if api is None:
        notes.append(f"It was not run, and fails for now: this Paddle has no {op}.")
    else:
        found = _tried(op, reference, found, notes, may_drop=not dtypes)
    numbers = [x for x in reference.example.tested if is_inexact(found[0].dtype)]
    if lacking := [x for x in numbers if x not in found[0].differentiated]:
        notes.append(f"It checks no gradient of {', '.join(lacking)}: {op} gives none.")
    return Written(_source(op, reference, found), notes)


def _tried(
    op: str, reference: Reference, draft: Sequence[Variant], notes: list[str], *, may_drop: bool
) -> list[Variant]:
    """Those that the installed function takes. `notes` gets what came of their tests."""
    kept: list[Variant] = []
    failures: list[str] = []
    with trial_of(_source(op, reference, draft)) as trial:
        results = [
            {test: trial.failure(name, test) for test in (*_OF_VALUES, *_OF_GRADIENTS)}
            for name in _class_names(op, draft)
        ]

    def is_refused(result: dict[str, str | None], tests: Sequence[str]) -> bool:
        return may_drop and any(_is_refusal(result[test] or "") for test in tests)

    # If it refuses every dtype, the reason is no dtype, and the reader should see it.
    may_drop = may_drop and not all(
        is_refused(result, _OF_VALUES) or variant.needs_gpu
        for variant, result in zip(draft, results, strict=True)
    )
    for variant, result in zip(draft, results, strict=True):
        if variant.shapes and variant.dtype != kept[0].dtype:
            retried = [kept[0], replace(variant, dtype=kept[0].dtype)]
            with trial_of(_source(op, reference, retried)) as trial:
                result = {
                    test: trial.failure(_class_names(op, retried)[1], test) for test in result
                }
            variant = retried[1]
        elif not variant.shapes and is_refused(result, _OF_VALUES):
            if variant.dtype != "float16":
                notes.append(f"Left out {variant.dtype}: {op} refuses it, in one mode or both.")
                continue
            variant, result = replace(variant, needs_gpu=True), {}
        elif not variant.shapes and is_refused(result, _OF_GRADIENTS):
            notes.append(f"It checks no gradient in {variant.dtype}: the backward pass refuses it.")
            variant = replace(variant, differentiated=())
            result = {test: result[test] for test in _OF_VALUES}
        kept.append(variant)
        own = _class_names(op, kept)[-1]
        failures += [f"{own}.{test}: {printable(why[:200])}" for test, why in result.items() if why]
    on_gpu = [variant.dtype for variant in kept if variant.needs_gpu and not variant.shapes]
    everywhere = dict.fromkeys(variant.dtype for variant in kept if not variant.needs_gpu)
    parts = [", ".join(everywhere), f"on a GPU alone, {', '.join(on_gpu)}" * bool(on_gpu)]
    notes.append(f"Its dtypes: {'; '.join(filter(None, parts))}.")
    if failures:
        told = "".join(f"\n  {failure}" for failure in failures[:_MOST_FAILURES_TOLD])
        notes.append(f"It was run, and {len(failures)} of its tests fail:{told}")
    elif everywhere:
        notes.append("It was run, and passes.")
    return kept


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
