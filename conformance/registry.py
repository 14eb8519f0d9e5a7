"""Finds operators by name: opcheck's own, and those in users' spec files."""

import importlib
import pkgutil
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType

from opcheck.conformance import operators
from opcheck.conformance.axes import DTYPES
from opcheck.conformance.errors import UsageError, unknown
from opcheck.conformance.spec import Spec, family_name
from opcheck.conformance.workers.shipping import SourceFile


def _specs_in(module: ModuleType) -> dict[str, Spec]:
    """The specs that stand at a module's top level, alone or in a list or tuple."""
    found: list[object] = []
    for value in vars(module).values():
        found += value if isinstance(value, list | tuple) else [value]
    return {spec.name: validated(spec) for spec in found if isinstance(spec, Spec)}


def validated(spec: Spec) -> Spec:
    """The spec, if ids can be made from it and it has something to run."""
    if not re.fullmatch(r"[\w.-]+", spec.name):
        raise UsageError(f"an operator's name is letters, digits and _ . -, not '{spec.name}'")
    for dtype in spec.dtypes:
        if dtype not in DTYPES:
            raise unknown(f"dtype in the spec of {spec.name}:", dtype, DTYPES)
    if not spec.dtypes or not spec.families:
        raise UsageError(f"the spec of {spec.name} needs at least one dtype and one family")
    names = Counter(map(family_name, (*spec.families, *spec.invalid)))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"the spec of {spec.name} has several families named '{repeated[0]}'")
    return spec


@cache
def _built_in() -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for module in pkgutil.iter_modules(operators.__path__):
        specs |= _specs_in(importlib.import_module(f"{operators.__name__}.{module.name}"))
    return dict(sorted(specs.items()))


def load_specs(files: Iterable[str | Path] = ()) -> dict[str, Spec]:
    """Every operator. A user's spec takes the place of opcheck's own of the same name."""
    specs = dict(_built_in())
    for file in files:
        found = _specs_in(SourceFile.read(file).load())
        if not found:
            raise UsageError(f"{file} defines no operator; `opcheck new NAME` writes an example")
        specs |= found
    return specs


def is_built_in(spec: Spec) -> bool:
    return _built_in().get(spec.name) is spec


def find_spec(name: str, specs: Mapping[str, Spec]) -> Spec:
    if name not in specs:
        raise unknown("operator", name, specs)
    return specs[name]
