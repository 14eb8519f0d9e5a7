"""What a Paddle reviewer looks for in the sources alone: lost dtypes, and half-made operators."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from opcheck.cli.gate.presets.paddle.sources.cpp import Registration
from opcheck.cli.gate.presets.paddle.sources.declarations import Declaration
from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.rfc_lint import Finding

Registered: TypeAlias = Sequence[tuple[str, Registration]]

# KPS is how Paddle writes one source for the GPU and the XPU.
_GPUS = ("GPU", "KPS", "GPUDNN")
_TESTS = ("test/", "python/paddle/fluid/tests/")


def device_of(registration: Registration) -> str:
    return "GPU" if registration.device in _GPUS else registration.device


@dataclass
class Audit:
    tree: Tree
    findings: list[Finding] = field(default_factory=list)
    loosenings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def _warn(self, path: str, line: int, rule: str, message: str) -> None:
        self.findings.append(Finding(self.tree.rooted(path), line, 1, rule, "warning", message))

    def dtypes(self, kernel: str, old: Registered, new: Registered) -> None:
        for device in sorted({device_of(one) for _, one in old}):
            before, after = _on(old, device), _on(new, device)
            if not after:
                self.loosenings.append(f"The {device} kernel {kernel} is no longer registered.")
            elif lost := sorted(set(_lost(before, after))):
                text = f"{device} kernel {kernel} is no longer registered for {', '.join(lost)}"
                self.loosenings.append(f"The {text}.")
                path, one = self._changed(after)
                self._warn(path, one.line, "dtype-dropped", f"the {text}")
        was, now = _only_on(old), _only_on(new)
        sides = [f"{', '.join(sorted(only))} only on the {d}" for d, only in now.items() if only]
        text = f"{kernel} is registered for {', and '.join(sides)}"
        if any(only - was.get(device, set()) for device, only in now.items()):
            path, one = self._changed(new)
            self._warn(path, one.line, "dtypes-differ", text)
        elif sides:
            self.remarks.append(f"As at the base, {text}.")

    def _changed(self, registered: Registered) -> tuple[str, Registration]:
        return next((pair for pair in registered if pair[0] in self.tree.changed), registered[0])

    def new_operator(self, name: str, path: str, line: int, *, has_spec: bool) -> None:
        if not self._is_tested(name):
            message = f"the new operator {name} has no test: no changed file under test/ names it"
            self._warn(path, line, "operator-untested", message)
        if not has_spec:
            message = (
                f"the new operator {name} has no spec, so nothing checks its values. "
                f"Write one with `opcheck new {name}`, and list its file in `specs`"
            )
            self._warn(path, line, "operator-no-spec", message)

    def _is_tested(self, name: str) -> bool:
        name = name.removeprefix("sparse_")
        named = re.compile(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])")
        called = re.compile(rf"[.'\"]{re.escape(name)}_?\b".encode())
        tests = [p for p in self.tree.present if p.startswith(_TESTS)]
        if any(p.endswith((f"/test_{name}.py", f"/test_{name}_op.py")) for p in tests):
            return True
        changed = set(tests).intersection(self.tree.changed)
        return any(
            named.search(p.rpartition("/")[2]) or called.search(self.tree.head(p)) for p in changed
        )

    def backward(self, new: Declaration, declared: Iterable[Declaration]) -> None:
        names = {one.get("backward_op") for one in declared}
        if not (backward := new.get("backward")):
            message = f"the new operator {new.operator} has no `backward`, and so no gradient"
            self._warn(new.path, new.line, "operator-no-backward", message)
        elif backward not in names:
            message = f"no backward.yaml declares {backward}, the backward of {new.operator}"
            self._warn(new.path, new.line, "operator-no-backward", message)


def _on(registered: Registered, device: str) -> Registered:
    return [pair for pair in registered if device_of(pair[1]) in (device, "ALL_BACKEND")]


def _union(registrations: Iterable[Registration]) -> set[str] | None:
    lists = [one.dtypes for one in registrations]
    return None if None in lists else {dtype for dtypes in lists for dtype in dtypes or ()}


def _lost(before: Registered, after: Registered) -> Iterator[str]:
    """Each layout and each branch of an `#if` counts by itself, where both sides have it."""
    for _, old in before:
        alike = [one for _, one in after if one.layout == old.layout] or [one for _, one in after]
        same = [
            one for one in alike if (one.device, one.conditions) == (old.device, old.conditions)
        ]
        if (now := _union(same or alike)) is not None:
            yield from ["every dtype"] if old.dtypes is None else old.dtypes - now


def _only_on(registered: Registered) -> dict[str, set[str]]:
    """The dtypes that each twin has and the other lacks. Empty unless both list theirs."""
    cpu, gpu = (
        _union(one for _, one in _on(registered, device) if one.layout != "STRIDED")
        for device in ("CPU", "GPU")
    )
    return {"CPU": cpu - gpu, "GPU": gpu - cpu} if cpu and gpu else {}
