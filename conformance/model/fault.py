"""The kind of fault that a call shows."""

import re
from dataclasses import dataclass, field
from typing import Self

RECORDING = " while gradients are recorded"
INTERMITTENT = " (intermittent)"

# The most specific come first, for `from_sentence`.
_SENTENCES = {
    "accepts-invalid": "accepts invalid input",
    "declines-values": "declines an input for its values",
    "one-shape": "takes only the example's shape",
    "fallback": "falls back on {target}{detail}",
    "registration": "the {target} of {detail} disagrees with the operator",
    "stray-access": "{target} outside its tensors",
    "race": "a race between the programs of {target}",
    "output-count": "wrong number of outputs",
    "shape": "wrong shape of the {target}",
    "dtype": "wrong dtype of the {target}",
    "frequency": "wrong frequencies in the {target}",
    "dependence": "dependent draws in the {target}",
    "same-draw": "the same draw on each call, in the {target}",
    "other-draw": "the {target} do not follow the forward pass's draw",
    "special-value": "wrong {target}{detail} where it is NaN or infinite",
    "value": "wrong {target}{detail}",
    "nan": "NaN {target}{detail}",
    "infinite": "infinite {target}{detail}",
    "mutation": "changes its input {target}",
    "alias": "the {target} shares memory with {detail}",
    "subclass": "the {target} is a tensor subclass",
    "global-state": "leaves {target} changed",
    "stray-write": "writes outside {target}",
    "stray-read": "reads outside {target}",
    "uninitialised": "uninitialised memory in the {target}{detail}",
    "overwritten": "overwrites its {target}{detail}",
    "nondeterministic": "two calls give different bits in the {target}",
    "batch-dependent": "a row's bits in the {target} depend on its batch",
    "crash": "crashes with {target}{detail}",
    "hang": "hangs",
    "device-fault": "device fault",
    "failed-launch": "a launch fails unnoticed",
    "exit": "ends the process",
    "exception": "raises {target}{detail}",
    "bad-input": "the input cannot be built: {target}{detail}",
    "malformed": "the {target} is a malformed sparse array{detail}",
    "unreadable": "the {target} is {detail}",
    "other": "{detail}",
}
KINDS = tuple(_SENTENCES)
_QUOTING = ("exception", "bad-input", "malformed")  # Their details vary, or are others' words.


@dataclass(frozen=True)
class Fault:
    """A kind of fault, what it strikes (an output, a signal, an exception's type), and a detail."""

    kind: str
    target: str = ""
    detail: str = ""
    numbered: str = field(default="", compare=False)
    """The target as "output 1", if it is named otherwise. Baselines may hold either name."""

    @property
    def symptom(self) -> str:
        """The sentence that says so."""
        return _SENTENCES[self.kind].format(target=self.target, detail=self.detail)

    @property
    def key(self) -> tuple[str, str, str]:
        """What a baseline matches. A framework may reword its exceptions without changing it."""
        return self.kind, self.target, "" if self.kind in _QUOTING else self.detail

    @property
    def quantity(self) -> str:
        """ "gradient" for the gradient of any argument, and so on."""
        return self.target.partition(" ")[0]

    @property
    def is_of_values(self) -> bool:
        return self.kind in ("value", "special-value", "nan", "infinite")

    @property
    def is_memory_crash(self) -> bool:
        return self.kind == "crash" and self.target in ("SIGSEGV", "SIGABRT", "SIGBUS")

    @classmethod
    def from_sentence(cls, sentence: str) -> Self:
        """Migrates what version 1 of the formats stored, which is the sentence alone."""
        suffixes = f"{RECORDING}|{re.escape(INTERMITTENT)}|"
        for kind, template in _SENTENCES.items():
            detail = (
                ":.*|"
                if kind in _QUOTING
                else ".*"
                if kind in ("unreadable", "registration", "alias", "other")
                else suffixes
            )
            pattern = template.format(target="(?P<target>.*?)", detail=f"(?P<detail>{detail})")
            if found := re.fullmatch(pattern, sentence, re.DOTALL):
                return cls(kind, **found.groupdict())
        raise AssertionError("the last template matches any text")
