"""The spec of a framework's function, which is held to its own float64 result."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.files.call_lines import CallLine
from opcheck.conformance.model import (
    COMPLEXES,
    DTYPES,
    FLOAT8S,
    FLOATS,
    INTEGERS,
    OWN_PARAMETERS,
    Loadable,
    Opaque,
    Spec,
    UsageError,
    is_inexact,
)
from opcheck.conformance.specs.opaque.api import docstrings, lines
from opcheck.conformance.specs.opaque.api.docstrings import Description, is_in_place
from opcheck.conformance.specs.opaque.api.spellings import spellings
from opcheck.conformance.specs.opaque.builder import COARSER, roles_of, spec_of, with_distinct_names
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling, example_of
from opcheck.conformance.specs.opaque.calling.function import Crashed, Function, Place
from opcheck.conformance.specs.opaque.factory import CaseFactory, Freedom
from opcheck.conformance.specs.opaque.finding.explorer import Explorer, widened
from opcheck.conformance.specs.opaque.finding.plans import Plan, Planner
from opcheck.conformance.specs.opaque.finding.settings import Parameter, is_varied
from opcheck.conformance.specs.opaque.finding.values import LABELS

# By definition their results are not those of another dtype or layout.
_OF_THE_MEMORY = re.compile(
    r"as_strided\w*|view(_as)?|(new_)?empty\w*|set_|resize_\w*|nextafter_?|contiguous"
)
_FREEDOMS: dict[str, Freedom] = {
    "svd": "signs",
    "eigh": "signs",
    "eig": "order",
    "eigvals": "order",
}
_WRITING = re.compile(r"__|\.increment$")  # They work in place, with no `_` at the end.
_NO_BACKWARD = re.compile(r"doesn't have any grad|derivative for .* is not implemented")
_MOST_DIFFERENTIATED = 8
_OWN_REFERENCE = (
    "A function with no spec is held to its own float64 result, and an in-place one to its twin's."
    f" So a pass shows that it is consistent, and not that it is right. {COARSER}"
)


@dataclass(frozen=True, eq=False)
class Api:
    op: str
    opaque: Opaque
    place: Place

    @cached_property
    def description(self) -> Description:
        try:
            found = self.place.call(docstrings.describe, self.op)
        except Crashed as error:
            raise UsageError(f"{self.opaque.framework} failed to import: {error}") from None
        if _OF_THE_MEMORY.fullmatch(self.op.rpartition(".")[2]):
            raise self._refusal("its result depends on the dtype or the memory by definition")
        return found

    @cached_property
    def explorer(self) -> Explorer:
        twin = self.description.twin if is_in_place(self.op) else ""
        function = Function(self.op, self.opaque.framework)
        about = "".join(parameter.about for parameter in self.description.parameters[:1])
        takes_floats = not re.search(r"\bint(32|64|egers)\b", about) or "float" in about.lower()
        return Explorer(function, self.place, Spelling(twin) if twin else Spelling(), takes_floats)

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self.op} cannot be held to its own float64 result: {reason}")

    def from_examples(self, make: Loadable | None = None) -> Spec:
        """Those of its docstring, unless `make` gives one."""
        planner = self._planner(make, self.description.parameters)
        families = planner.families()
        plain = [*families["both-signs"][:-1], *families["parameters"], *families["ranks"]]
        families |= spellings(self.op, self.explorer, self.description, plain)
        return self._spec(families, planner.examples)

    def of_parameters(self, known: Collection[str]) -> Spec:
        """Only the cases that set a parameter other than the `known` ones."""
        own = [p for p in self.description.parameters if p.name not in known and is_varied(p)]
        planner = self._planner(None, own) if own else None
        if planner is None or not planner.parameter_plans:
            raise self._refusal("it has no further parameter to try")
        spec = self._spec({OWN_PARAMETERS: planner.parameter_plans}, planner.examples)
        # The operator's own spec tries the layouts, and would find each of their faults again.
        return replace(spec, has_variations=False)

    def _planner(self, make: Loadable | None, parameters: Sequence[Parameter]) -> Planner:
        description, explorer = self.description, self.explorer
        found = [explorer.with_roles(self._ordinary(example)) for example in self._examples(make)]
        if not found and make is None:
            guessed = map(explorer.with_roles, _guessed(description.parameters))
            found += [x for x in guessed if isinstance(x, Example)][:1]
        if explorer.reference != Spelling():
            found = [x if isinstance(x, str) else self._with_room(x) for x in found]
        examples = with_distinct_names(x for x in found if isinstance(x, Example))
        wished = [dtype for dtype in DTYPES if self._is_wished(dtype, examples)]
        examples = [x for x in (explorer.with_dtypes(x, wished) for x in examples) if x.dtypes]
        if not examples:
            advice = "give one with --inputs FILE.py:FUNC or --calls FILE"
            reasons = [x for x in found if isinstance(x, str)]
            raise self._refusal(
                reasons[0] if reasons else f"it has no example that runs, so {advice}"
            )
        may_broadcast = "broadcast" in description.text.lower()
        return Planner(explorer, examples, parameters, may_broadcast, {})

    def from_lines(self, given: Iterable[CallLine]) -> tuple[Spec | None, dict[CallLine, str]]:
        """Also gives the reason for each line that cannot be judged."""
        names = self.description.positional
        found = {line: lines.example_for(self.explorer, line, names) for line in given}
        for line, x in found.items():
            for name in self._overwriting(x) if isinstance(x, Example) else ():
                found[line] = f"its {name} asks the function to overwrite an input"
        refused = {line: x for line, x in found.items() if isinstance(x, str)}
        examples = with_distinct_names(x for x in found.values() if isinstance(x, Example))
        if not examples:
            return None, refused
        plans = [Plan(example, values="range", is_claimed=True) for example in examples]
        families = {
            "calls": plans,
            **spellings(self.op, self.explorer, self.description, plans[:3]),
        }
        return self._spec(families, examples), refused

    def _examples(self, make: Loadable | None) -> list[Example]:
        names = self.description.positional
        try:
            if make is not None:
                return self.place.call(docstrings.given_example, self.op, make, names)
            found = []
            for op in self.description.documented_by:
                found += self.place.call(docstrings.examples_of, op, names)
                self.place.renew()
            return found
        except Crashed as error:
            raise self._refusal(f"its example ends the process: {error}") from None
        finally:
            self.place.renew()

    def _ordinary(self, example: Example) -> Example:
        """Any basis will do for the further columns of a full SVD, and they have no gradient. And
        only an in-place function's input is expected to change."""
        has_flag = any(p.name == "full_matrices" for p in self.description.parameters)
        flags = {"full_matrices": False} if has_flag else {}
        return example.with_params(flags | self._overwriting(example))

    def _overwriting(self, example: Example) -> dict[str, bool | None]:
        """The parameters with which it asks for that, and the values that would not."""
        names = {"inplace", *(p.name for p in self.description.parameters if p.asks_to_overwrite)}
        asked = {name: x for name, x in example.params.items() if name in names and x}
        return {name: False if isinstance(x, bool) else None for name, x in asked.items()}

    def _with_room(self, example: Example) -> Example:
        """The twin's example may broadcast the array that must hold the result."""
        for output in self.explorer.exact(example).outputs[:1]:
            with suppress(ValueError):
                whole = np.broadcast_to(example.lead, output.shape).copy()
                return example.with_arrays({example.tested[0]: whole})
        return example

    def _is_wished(self, dtype: str, examples: Sequence[Example]) -> bool:
        """A function that is made of others takes by accident whatever they all take."""
        if dtype in FLOAT8S:
            return False
        is_own = any(x.lead.dtype.name == dtype for x in examples)
        is_common = self.opaque.framework == "torch" and dtype in (*COMPLEXES, *INTEGERS)
        is_named = re.search(rf"\b{dtype}\b", "\n".join(p.about for p in self._inputs(examples)))
        has_floats = any(is_inexact(x.lead.dtype.name) for x in examples)
        return bool(is_own or is_common or is_named or (dtype in FLOATS and has_floats))

    def _inputs(self, examples: Sequence[Example]) -> list[Parameter]:
        """The parameters that take the array under test."""
        leads = {key for x in examples for key, text in x.sources.items() if x.tested[0] in text}
        return [parameter for parameter in self.description.parameters if parameter.name in leads]

    def _spec(
        self,
        families: Mapping[str, Sequence[Plan]],
        examples: Sequence[Example],
    ) -> Spec:
        op, description = self.op, self.description
        every = [
            *examples,
            *(x.example for name in ("parameters", OWN_PARAMETERS) for x in families.get(name, ())),
        ]
        unlike = {(tuple(x.arrays), x.lead.dtype.kind): x for x in reversed(every) if x.lead.size}
        differentiated, written = self._effects(list(unlike.values())[-_MOST_DIFFERENTIATED:])
        factory = CaseFactory(
            self.explorer,
            roles_of(families, differentiated, written),
            takes_out=any(parameter.name == "out" for parameter in description.parameters),
            is_in_place=is_in_place(op) or bool(re.search(r"__(i\w+|setitem)__", op) and written),
            freedom=_FREEDOMS.get(op.rpartition(".")[2], ""),
        )
        taken = [dtype for dtype in DTYPES if any(dtype in x.dtypes for x in examples)]
        # Reviewers ask of each floating dtype, so the report has a row for those that it lacks.
        shown = FLOATS if "example" in families and not set(FLOATS).isdisjoint(taken) else ()
        usual = [x for x in ("float32", "float64") if x in taken] or taken[::-1][:2]
        notes = [_OWN_REFERENCE]
        numbers = {
            name for x in every for name in x.tested if is_inexact(x.arrays[name].dtype.name)
        }
        if lacking := sorted(numbers - differentiated) if differentiated else []:
            notes.append(f"{op} gives no gradient for {', '.join(lacking)}.")
        return spec_of(
            factory,
            families,
            description.parameters,
            usual,
            name=op,
            summary=description.text.partition("\n")[0],
            dtypes=tuple(dtype for dtype in DTYPES if dtype in (*taken, *shown)),
            opaque=self.opaque,
            defaults={"backends": (self.opaque.framework,)},
            notes=tuple(notes),
        )

    def _effects(self, examples: Sequence[Example]) -> tuple[set[str], set[str]]:
        """The arrays that get a gradient, and those that are written to."""
        explorer = self.explorer
        differentiated, constant, written = set[str](), set[str](), set[str]()
        for example in examples:
            found = explorer.tried(example)
            example = widened(found[0] if found else example)
            names = list(example.arrays)
            # Any function that writes to its first argument is an in-place one, and says so.
            if is_in_place(self.op) or _WRITING.search(self.op):
                written |= {names[i] for i in explorer.trial(example, Spelling()).written or ()}
            written |= {example.tested[0]} if is_in_place(self.op) else set()
            written |= {name for name in names if name.startswith("running")}
            places = [
                names.index(x) for x in example.tested if is_inexact(example.arrays[x].dtype.name)
            ]
            arguments = example.form(), list(example.arrays.values()), example.params, places
            try:
                gradients = (
                    self.place.call(explorer.function.gradients, *arguments) if places else {}
                )
            except Crashed as error:
                gradients = str(error)
            if isinstance(gradients, str):  # Its cases will show what is wrong.
                gradients = {} if _NO_BACKWARD.search(gradients) else {places[0]: True}
            moved = {names[i] for i, moves in gradients.items() if moves or i == places[0]}
            differentiated |= moved
            # A loss may give its labels a gradient by accident, with some parameters.
            constant |= {name for name in names if LABELS.fullmatch(name)} - moved
            constant |= {name for name, x in example.kinds.items() if x.structure == "labels"}
        return differentiated - constant, written


def _guessed(parameters: Sequence[Parameter]) -> Iterator[Example]:
    """For a function with no example of its own, if it needs nothing but tensors."""
    needed = [parameter for parameter in parameters if parameter.is_required]
    names = [parameter.name for parameter in needed]
    if needed and all(
        "Tensor" in p.about or p.name in ("x", "y", "input", "other") for p in needed
    ):
        for dtype, shape in product(("float64", "complex128", "int64"), ((3, 4), (3, 3), (4,))):
            draw = Draw(dtype, "example")
            arrays = [draw.cast(draw.uniform(shape, 1, 4), 0.5) for _ in needed]
            yield example_of(arrays, {}, names, lambda x: x)
