"""From the names that users give to specs and requests: opcheck's operators, and their own."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from opcheck.conformance.backends import is_installed, not_installed, slow_imports
from opcheck.conformance.cases.asked import parse_shapes
from opcheck.conformance.engine.request import Request
from opcheck.conformance.model import (
    RANDOM_SEED,
    Contract,
    Spec,
    UsageError,
    drew_seed,
    family_name,
    seed_of,
    validated,
)
from opcheck.conformance.model.deadline import time_limit
from opcheck.conformance.model.opaque import SPELLINGS
from opcheck.conformance.operators import built_in, specs_in
from opcheck.conformance.operators import find_spec as find_spec
from opcheck.conformance.operators import is_built_in as is_built_in
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import preload
from opcheck.conformance.workers.source_file import SourceFile
from opcheck.conformance.workers.supervisor import SET_UP_TIMEOUT

# The same spec each time, so that its cases and references are kept for the next kernel.
_narrowed: WeakKeyDictionary[Spec, Spec | None] = WeakKeyDictionary()


def load_specs(files: Iterable[str | Path] = ()) -> dict[str, Spec]:
    """Every operator. A user's spec takes the place of opcheck's own of the same name."""
    specs = dict(built_in())
    for file in files:
        with time_limit(SET_UP_TIMEOUT, f"importing {file}"):
            found = specs_in(SourceFile.read(file).load())
        if not found:
            raise UsageError(f"{file} defines no operator; `opcheck new NAME` writes an example")
        specs |= found
    return specs


def lacks_reference(spec: Spec) -> bool:
    """Whether its exact result is computed with torch, which is missing."""
    return spec.reference_needs == "torch" and not is_installed("torch")


def request_for(
    specs: Sequence[Spec], impl: str | Callable[..., Any] | None = None, **choices: Any
) -> Request:
    """A request as users make it. An axis may be one name in place of a list."""
    for spec in filter(lacks_reference, specs):
        raise UsageError(
            f"{spec.name}'s reference is a formula, and {not_installed(spec.reference_needs)}"
        )
    for axis in {"dtypes", "devices", "modes", "checks"} & choices.keys():
        given = choices[axis]
        choices[axis] = [given] if isinstance(given, str) else list(given)
    allow, assume, forbid = (
        [x] if isinstance(x, str) else x
        for x in (choices.pop(name, None) or () for name in ("allow", "assume", "forbid"))
    )
    choices["seed"] = seed = seed_of(asked := choices.get("seed", 0))
    if asked == RANDOM_SEED:
        choices["notes"] = (drew_seed(seed),)
    subject = None if impl is None else Impl.of(impl)
    specs = list(map(_for_another_function, specs)) if subject else specs
    request = Request(
        specs=specs,
        impl=subject.adapted_by(specs[0].adapter) if subject and specs else subject,
        contract=Contract.of(
            allow,
            assume,
            choices.pop("deterministic", False),
            choices.pop("batch_invariant", False),
            forbid,
        ),
        shapes=parse_shapes(choices.pop("shape", ())),
        needs_backward="grad" in choices.get("checks", ()),
        names_static="static" in choices.get("modes", ()),
        # Importing it takes a while, and until that is done no spec can be of it.
        catalogue=tuple(built_in().values()) if built_in.cache_info().currsize else (),
        **choices,
    )
    return _with_known_gradients(request)


def _for_another_function(spec: Spec) -> Spec:
    """A method, an in-place twin and an alias would call the framework, and not the kernel."""
    if not spec.own_framework:
        return spec
    return replace(
        spec, families=tuple(f for f in spec.families if family_name(f) not in SPELLINGS)
    )


def _with_known_gradients(request: Request) -> Request:
    """If it checks gradients, its specs lose those that they turn out to lack."""
    if not any(cell.has_backward for cell in request.cells):
        return request
    specs = []
    for spec in request.specs:
        if spec.for_gradients and spec not in _narrowed:
            found = spec.for_gradients(spec)
            _narrowed[spec] = None if found is spec else found
        specs.append(found := _narrowed.get(spec) or spec)
        named = [check for check in request.checks if check in ("grad", "grad2")]
        if named and found is not spec and found.gradient is None:
            reasons = " ".join(found.notes[len(spec.notes) :])
            raise UsageError(f"check {named[0]} was named, and {spec.name} has none. {reasons}")
    return replace(request, specs=specs)


def is_formula(op: str) -> bool:
    """Whether an operator is named as FILE.py:FORMULA."""
    return ":" in op


def formula_spec(op: str, inputs: str | None = None, scratch: Sequence[str] = ()) -> Spec:
    """The spec of FILE.py:FORMULA, on the example from FILE.py:FUNC or the file's `get_inputs`."""
    from opcheck.conformance.specs.formula.convention import is_module
    from opcheck.conformance.specs.formulas import from_formula

    home, _, name = op.rpartition(":")
    named = Impl.of(op)
    for framework in named.libraries & {"torch", "paddle"}:
        if not is_installed(framework):
            raise UsageError(f"{name} is run by {framework}: {not_installed(framework)}")
        preload(*slow_imports(framework))  # For the kernel's workers, while the example is read.
    formula = named.load()
    try:
        make = Impl.of(inputs or f"{home}:get_inputs").load()
    except UsageError as error:
        advice = "" if inputs else " Write get_inputs() there, or give --inputs FILE.py:FUNC."
        raise UsageError(f"{error}{advice}") from None
    init: Sequence[Any] = ()
    if isinstance(formula, type) and is_module(formula):
        for place in dict.fromkeys([(inputs or op).rpartition(":")[0], home]):
            with suppress(UsageError):
                init = Impl.of(f"{place}:get_init_inputs").load()()
                break
    # KernelBench calls every formula Model, and a baseline must tell them apart.
    title = f"{Path(home).stem}.{name}" if isinstance(formula, type) else name
    name = re.sub(r"[^\w.-]", "_", title)
    spec = from_formula(formula, make, name=name, init=init, scratch=scratch)
    replay = ["--formula", op, *(("--inputs", inputs) if inputs else ())]
    replay += [word for role in spec.roles if role.scratch for word in ("--scratch", role.name)]
    return validated(replace(spec, replay=tuple(replay)))
