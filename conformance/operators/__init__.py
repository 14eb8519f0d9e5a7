"""The catalogue. Every `Spec` at the top level of a module in these folders is an operator."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from types import ModuleType

from opcheck.conformance.model import Spec, unknown, validated

# An operator's family is its folder, but for these.
_FAMILIES = {
    "nn": "layers",
    "nn.norms": "norms",
    "nn.serving": "serving",
    "nn.losses": "losses",
    "linalg.fourier": "fourier",
}


def specs_in(module: ModuleType) -> dict[str, Spec]:
    """The specs that stand at a module's top level, alone or in a list or tuple."""
    found: list[object] = []
    for value in vars(module).values():
        found += value if isinstance(value, list | tuple) else [value]
    return {spec.name: validated(spec) for spec in found if isinstance(spec, Spec)}


@cache
def families() -> dict[str, dict[str, Spec]]:
    """The operators of each family, by their names."""
    found: dict[str, dict[str, Spec]] = {}
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        place = module.name.removeprefix(f"{__name__}.")
        folder = place.partition(".")[0]
        family = _FAMILIES.get(place) or _FAMILIES.get(folder, folder)
        found.setdefault(family, {}).update(specs_in(importlib.import_module(module.name)))
    return {family: dict(sorted(specs.items())) for family, specs in sorted(found.items())}


@cache
def built_in() -> dict[str, Spec]:
    return dict(sorted(item for specs in families().values() for item in specs.items()))


def is_built_in(spec: Spec) -> bool:
    return built_in().get(spec.name) is spec


def find_spec(name: str, specs: Mapping[str, Spec]) -> Spec:
    if name not in specs:
        raise unknown("operator", name, specs)
    return specs[name]


def family_of(spec: Spec) -> str:
    own = (family for family, specs in families().items() if specs.get(spec.name) is spec)
    return next(own, "yours")


def find_specs(name: str, specs: Mapping[str, Spec]) -> list[Spec]:
    """An operator, or those of a family."""
    if name not in specs and name not in families():
        raise unknown("operator", name, [*specs, *families()])
    return [specs[name]] if name in specs else [specs[member] for member in families()[name]]
