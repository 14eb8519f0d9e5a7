"""From a dotted name to the spec that holds that function to itself."""

from contextlib import suppress
from dataclasses import replace

from opcheck.conformance.apis.laboratory import laboratory
from opcheck.conformance.backends import is_installed, not_installed, paddle_functions
from opcheck.conformance.engine.request import Request
from opcheck.conformance.model import Opaque, Spec, UsageError, framework_of, validated
from opcheck.conformance.model.opaque import require_arithmetic
from opcheck.conformance.model.signature import SYNONYMS
from opcheck.conformance.operators import built_in
from opcheck.conformance.specs.opaque.api.builder import Api
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.trees import Imports


def api_of(name: str, imports: Imports | None = None) -> Api:
    if not (framework := framework_of(name)):
        raise UsageError(f"{name} is no function of paddle or torch")
    require_arithmetic(name)
    if imports is None and not is_installed(framework):
        raise UsageError(f"{name} cannot be run: {not_installed(framework)}")
    place = laboratory(framework, imports)
    place.renew()  # The tree, or the folder that we are in, may have changed.
    return Api(name, Opaque(framework, imports), place)


def api_spec(name: str, inputs: str | None = None, *, imports: Imports | None = None) -> Spec:
    """The spec of a function such as `paddle.rot90`, with that function as its reference.

    inputs: FILE.py:FUNC, which gives an example. Default: those of its docstring.
    imports: the tree that the reference and the examples come from.
    """
    spec = api_of(name, imports).from_examples(Impl.of(inputs) if inputs else None)
    return validated(replace(spec, replay=("--inputs", inputs) if inputs else ()))


def _function_of(op: str) -> str:
    names = paddle_functions().get(op) or [""]
    return next((name for name in names if name.endswith(f".{op}")), names[0])


def own_parameters_spec(name: str, imports: Imports | None = None) -> Spec:
    """The cases of one of Paddle's functions that set a parameter which the catalogue lacks."""
    specs = (spec for op, spec in built_in().items() if _function_of(op) == name)
    known = {word for spec in specs for x in spec.params for word in (x, SYNONYMS.get(x, x))}
    return api_of(name, imports).of_parameters(known)


def with_own_parameters(request: Request) -> Request:
    """A spec has torch's parameters. Paddle's further ones are held to its own float64 result."""
    if request.impl or "paddle" not in request.backends:
        return request
    companions: dict[str, Spec | None] = {spec.name: None for spec in request.specs}
    for name in (_function_of(spec.name) for spec in request.specs if spec in request.catalogue):
        if name not in companions:
            with suppress(UsageError):
                companions[name] = own_parameters_spec(name, request.imports)
    if not (found := tuple(filter(None, companions.values()))):
        return request
    which = ", ".join(spec.name for spec in found) if len(found) < 4 else f"{len(found)} functions"
    note = f"The parameters of {which} that no spec has are held to Paddle's own float64 result."
    return replace(request, companions=found, notes=(*request.notes, note))
