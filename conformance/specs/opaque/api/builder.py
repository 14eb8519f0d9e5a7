"""The spec of a framework's function, which is held to its own float64 result."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opcheck.conformance.files.call_lines import CallLine
from opcheck.conformance.model import (
    COMPLEXES,
    DTYPES,
    FLOAT8S,
    FLOATS,
    INTEGERS,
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
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling
from opcheck.conformance.specs.opaque.calling.function import Crashed, Function, Place
from opcheck.conformance.specs.opaque.factory import CaseFactory
from opcheck.conformance.specs.opaque.finding.explorer import Explorer, widened
from opcheck.conformance.specs.opaque.finding.plans import Plan, Planner
from opcheck.conformance.specs.opaque.finding.settings import Parameter

# By definition their results are not those of another dtype or layout.
_OF_THE_MEMORY = re.compile(
    r"as_strided\w*|view(_as)?|(new_)?empty\w*|set_|resize_\w*|nextafter_?|contiguous"
)
_EITHER_SIGN = ("svd", "eig", "eigh")
_NO_BACKWARD = re.compile(r"doesn't have any grad|derivative for .* is not implemented")
_MOST_DIFFERENTIATED = 8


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
        return Explorer(function, self.place, Spelling(twin) if twin else Spelling())

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self.op} cannot be held to its own float64 result: {reason}")

    def from_examples(self, make: Loadable | None = None, only: Sequence[str] = ()) -> Spec:
        """Those of its docstring, unless `make` gives one. `only` names the families to keep."""
        description, explorer = self.description, self.explorer
        found = [explorer.with_roles(example) for example in self._examples(make)]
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
        planner = Planner(explorer, examples, description.parameters, may_broadcast, {})
        if only:
            families = {"parameters": planner.parameter_plans}
        else:
            families = planner.families()
            plain = [*families["both-signs"][:-1], *families["parameters"], *families["ranks"]]
            families |= spellings(self.op, explorer, description, plain)
        taken = {dtype for example in examples for dtype in example.dtypes}
        shown = {*taken, *(FLOATS if taken.intersection(FLOATS) else ())}
        return self._spec(families, [dtype for dtype in DTYPES if dtype in shown], examples)

    def from_lines(self, given: Iterable[CallLine]) -> tuple[Spec | None, dict[CallLine, str]]:
        """Also gives the reason for each line that cannot be judged."""
        names = self.description.positional
        found = {line: lines.example_for(self.explorer, line, names) for line in given}
        refused = {line: x for line, x in found.items() if isinstance(x, str)}
        examples = with_distinct_names(x for x in found.values() if isinstance(x, Example))
        if not examples:
            return None, refused
        plans = [Plan(example, values="range", is_claimed=True) for example in examples]
        families = {
            "calls": plans,
            **spellings(self.op, self.explorer, self.description, plans[:3]),
        }
        dtypes = [dtype for dtype in DTYPES if any(dtype in x.dtypes for x in examples)]
        return self._spec(families, dtypes, examples), refused

    def _examples(self, make: Loadable | None) -> list[Example]:
        names, twin = self.description.positional, self.explorer.reference.callee
        try:
            if make is not None:
                return self.place.call(docstrings.given_example, self.op, make, names)
            found = self.place.call(docstrings.examples_of, self.op, names)
            if twin != Spelling().callee:
                self.place.renew()
                found += self.place.call(docstrings.examples_of, twin, names)
            return found
        except Crashed as error:
            raise self._refusal(f"its example ends the process: {error}") from None
        finally:
            self.place.renew()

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
        dtypes: Sequence[str],
        examples: Sequence[Example],
    ) -> Spec:
        op, description = self.op, self.description
        every = [*examples, *(plan.example for plan in families.get("parameters", ()))]
        unlike = {(tuple(x.arrays), x.lead.dtype.kind): x for x in reversed(every) if x.lead.size}
        differentiated, written = self._effects(list(unlike.values())[-_MOST_DIFFERENTIATED:])
        factory = CaseFactory(
            self.explorer,
            roles_of(families, differentiated, written),
            takes_out=any(parameter.name == "out" for parameter in description.parameters),
            is_in_place=is_in_place(op) or bool(re.search(r"__(i\w+|setitem)__", op) and written),
            has_signs=op.rpartition(".")[2] not in _EITHER_SIGN,
        )
        taken = [dtype for dtype in dtypes if any(dtype in x.dtypes for x in examples)]
        usual = [x for x in ("float32", "float64") if x in taken] or taken[::-1][:2]
        reference = self.explorer.reference.callee if self.explorer.reference != Spelling() else op
        notes = [f"{op} has no spec, and is held to {reference} in its widest dtype. {COARSER}"]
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
            dtypes=tuple(dtypes),
            opaque=self.opaque,
            defaults={"backends": (self.opaque.framework,)},
            notes=tuple(notes),
        )

    def _effects(self, examples: Sequence[Example]) -> tuple[set[str], set[str]]:
        """The arrays that get a gradient, and those that are written to."""
        explorer, differentiated, written = self.explorer, set[str](), set[str]()
        for example in examples:
            found = explorer.tried(example)
            example = widened(found[0] if found else example)
            names = list(example.arrays)
            # Any function that writes to its first argument is an in-place one, and says so.
            changed = {names[i] for i in explorer.trial(example, Spelling()).written or ()}
            is_meant = is_in_place(self.op) or "__" in self.op
            written |= {example.tested[0]} if is_in_place(self.op) else set()
            written |= changed if is_meant else {x for x in changed if x.startswith("running")}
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
            differentiated |= {
                names[i] for i, moves in gradients.items() if moves or i == places[0]
            }
        return differentiated, written
