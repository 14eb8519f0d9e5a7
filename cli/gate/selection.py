"""Which kernels and design documents a change affects."""

import os
from dataclasses import dataclass, replace

from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.errors import UsageError


@dataclass(frozen=True)
class Due:
    """A kernel that is to be checked."""

    kernel: Kernel
    before: Kernel | None
    """Its entry at the base."""
    changed: list[str]
    """Those of its sources that changed."""
    reasons: list[str]


def due_kernels(review: Review) -> list[Due]:
    respecified = _respecified(review)
    due = []
    for before, kernel in review.pairs:
        if kernel is None:
            continue
        changed = matching(_with_link_targets(review, kernel), review.change.files)
        reasons = {
            f"{some(changed)} changed": changed,
            "its entry is new": before is None,
            "its entry changed": before not in (None, kernel),
            "its entries in the baseline changed": _baseline_differs(review, kernel),
            "its spec changed": kernel.op in respecified,
            "its RFC changed": kernel.rfc in review.change.files,
        }
        if any(reasons.values()):
            due.append(Due(kernel, before, changed, [why for why in reasons if reasons[why]]))
    return due


def _with_link_targets(review: Review, kernel: Kernel) -> list[str]:
    """git reports a change to the file behind a link, and none to the link."""
    return list({*kernel.sources, *(_resolved(review, path) for path in kernel.sources)})


def _resolved(review: Review, path: str) -> str:
    return os.path.relpath(os.path.realpath(review.change.root / path), review.change.root)


def _baseline_differs(review: Review, kernel: Kernel) -> bool:
    impl = kernel.impl
    if impl and kernel.impl_file:
        impl = f"{_resolved(review, kernel.impl_file)}:{impl.rpartition(':')[2]}"
    before, after = (
        [replace(e, reason="") for e in side if e.subject == (kernel.op, kernel.backend, impl)]
        for side in review.accepted
    )
    return any(e not in after for e in before) or any(e not in before for e in after)


def _respecified(review: Review) -> set[str]:
    """The operators that a changed spec file defines, or may have defined."""
    head, base = review.head, review.base
    touched = [file for file in head.specs if file in review.change.files]
    if not touched and head.specs == base.specs:
        return set()
    from opcheck.conformance.registry import is_built_in, load_specs

    everything = {kernel.op for kernel in head.kernels}
    if head.specs[: len(base.specs)] != base.specs:
        return everything  # What a file that is gone defined cannot be known without running it.
    try:
        defined = load_specs(map(review.local, [*touched, *head.specs[len(base.specs) :]]))
        specs = review.specs
    except UsageError:
        return everything  # Each kernel's step gives the error, unless its build mends it.
    before = b"".join(review.change.read_base(file) or b"" for file in touched)
    # An operator that a file has ceased to define is unknown now, or is opcheck's own again.
    lost = {
        op
        for op in everything
        if op not in specs or (is_built_in(specs[op]) and op.encode() in before)
    }
    return lost | {name for name, spec in defined.items() if not is_built_in(spec)}


def due_rfcs(review: Review) -> list[str]:
    """Those that changed or are newly listed; all of them, if the linter's settings changed."""
    head, base, change = review.head, review.base, review.change
    now = [*head.rfcs, *(kernel.rfc for kernel in head.kernels if kernel.rfc)]
    before = [*base.rfcs, *(kernel.rfc for kernel in base.kernels if kernel.rfc)]
    due = set(matching(now, change.files))
    if head.lint != base.lint or head.template in change.files:
        due.update(matching(now, change.present))
    elif now != before:
        listed = matching(now, change.present)
        due.update(set(listed) - set(matching(before, listed)))
    is_markdown = (path for path in due if path.lower().endswith((".md", ".markdown")))
    return sorted(path for path in is_markdown if os.path.lexists(change.root / path))
