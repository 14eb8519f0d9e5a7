"""What a kernel promises, where that is less or more than the default."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from opcheck.conformance.model.errors import UsageError, unknown

ALLOWANCES = (
    *("tf32", "flush-to-zero", "approximate", "split-k", "fast-accumulation"),
    *("overwrite-cotangent", "overwrite-input", "raising", "result-dtype"),
)
ASSUMPTIONS = ("finite", "contiguous", "non-empty", "equal-axes", "fixed-widths", "no-slot-0")
PROHIBITIONS = ("fallback",)


@dataclass(frozen=True)
class Contract:
    allow: frozenset[str] = frozenset()
    approximate: float = 0.0
    """A further error, as a share of the size of the inputs and the result."""
    assume: frozenset[str] = frozenset()
    deterministic: bool = False
    batch_invariant: bool = False
    forbid: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        allow: Iterable[str] = (),
        assume: Iterable[str] = (),
        deterministic: bool = False,
        batch_invariant: bool = False,
        forbid: Iterable[str] = (),
    ) -> "Contract":
        """From the words of `--allow`, `--assume` and `--forbid`. Raises `UsageError`."""
        names, approximate = set(), 0.0
        for word in allow:
            name, equals, number = (part.strip() for part in word.partition("="))
            if name not in ALLOWANCES or (equals and name != "approximate"):
                raise unknown("allowance", word, ALLOWANCES)
            if name == "approximate":
                approximate = max(approximate, _share(number))
            else:
                names.add(name)
        for word in assume:
            if word not in ASSUMPTIONS:
                raise unknown("assumption", word, ASSUMPTIONS)
        for word in forbid:
            if word not in PROHIBITIONS:
                raise unknown("thing to forbid:", word, PROHIBITIONS)
        flags = deterministic, batch_invariant
        return cls(frozenset(names), approximate, frozenset(assume), *flags, frozenset(forbid))

    @property
    def forbids_fallback(self) -> bool:
        return "fallback" in self.forbid

    @property
    def may_write_cotangent(self) -> bool:
        return "overwrite-cotangent" in self.allow

    @property
    def may_write_inputs(self) -> bool:
        return "overwrite-input" in self.allow

    @property
    def may_raise(self) -> bool:
        return "raising" in self.allow

    @property
    def may_change_dtype(self) -> bool:
        return "result-dtype" in self.allow

    @property
    def options(self) -> tuple[str, ...]:
        """The contract as it is typed in a shell."""
        allowed = sorted(self.allow) + [f"approximate={self.approximate:g}"] * bool(
            self.approximate
        )
        pairs = [("--allow", word) for word in allowed]
        pairs += [("--assume", word) for word in sorted(self.assume)]
        pairs += [("--forbid", word) for word in sorted(self.forbid)]
        return (
            *(word for pair in pairs for word in pair),
            *["--deterministic"] * self.deterministic,
            *["--batch-invariant"] * self.batch_invariant,
        )

    def with_more(self, other: "Contract") -> "Contract":
        return replace(
            self,
            allow=self.allow | other.allow,
            approximate=max(self.approximate, other.approximate),
            assume=self.assume | other.assume,
        )


def _share(number: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(number)) < 1:
            return share
    raise UsageError(
        f"approximate takes a number between 0 and 1, as in approximate=1e-3, not '{number}'"
    )
