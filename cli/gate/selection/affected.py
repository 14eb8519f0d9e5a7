"""Which kernels and design documents a change affects."""

import os
from dataclasses import dataclass, field, replace

from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.selection.formulas import formula_changed
from opcheck.cli.gate.selection.submodules import may_lie_in
from opcheck.cli.gate.settings import DESIGN_SUFFIXES, Kernel
from opcheck.conformance.model import UsageError


@dataclass(frozen=True)
class AffectedKernel:
    """A kernel that is to be checked."""

    kernel: Kernel
    before: Kernel | None
    """Its entry at the base."""
    changed: list[str]
    """Those of its sources that changed."""
    reasons: list[str]
    imported: list[str] = field(default_factory=list)
    """The further files that changed, and that it imports or includes."""
    respecified: bool = False
    """Whether its spec may have changed."""
    is_design: bool = False
    """A function that `designs` found. It has no entry, and so no base to be compared with."""

    @property
    def code(self) -> list[str]:
        return [*self.changed, *self.imported]


def affected_kernels(review: Review) -> list[AffectedKernel]:
    new_specs = respecified(review, {k.op for k in review.head.kernels if not k.formula})
    due = []
    for before, kernel in review.pairs:
        if kernel is None:
            continue
        changed, imported = changed_code(review, kernel)
        gone = [path for path in review.change.removed if may_lie_in(review, kernel, path)]
        beside = set(review.needs_of_formula(kernel).among(review.change.files))
        beside -= {*changed, *imported}
        is_reworded = formula_changed(review, before, kernel)
        reasons = {
            f"{some(changed)} changed": changed,
            f"it needs {some(imported)}, which changed": imported,
            "its formula changed": is_reworded and kernel.formula,
            f"its formula needs {some(sorted(beside))}, which changed": beside and not is_reworded,
            f"the submodule {some(gone)} is gone": gone,
            "its entry is new": before is None,
            "its entry changed": before not in (None, kernel),
            "its entries in the baseline changed": baseline_differs(review, kernel),
            "its spec changed": kernel.op in new_specs,
            "its RFC changed": kernel.rfc in review.change.files,
        }
        if whys := [why for why in reasons if reasons[why]]:
            is_respecified = kernel.op in new_specs or is_reworded
            due.append(
                AffectedKernel(kernel, before, changed, whys, imported + gone, is_respecified)
            )
    return due


def changed_code(review: Review, kernel: Kernel) -> tuple[list[str], list[str]]:
    """The changed files among its sources, and those that it only imports or includes."""
    changed = matching(_with_link_targets(review, kernel), review.change.files)
    imported = set(review.needs_of(kernel).among(review.change.files)) - set(changed)
    return changed, sorted(imported)


def _with_link_targets(review: Review, kernel: Kernel) -> list[str]:
    """git reports a change to the file behind a link, and none to the link."""
    return list({*kernel.sources, *(_resolved(review, path) for path in kernel.sources)})


def _resolved(review: Review, path: str) -> str:
    return os.path.relpath(os.path.realpath(review.change.root / path), review.change.root)


def baseline_differs(review: Review, kernel: Kernel) -> bool:
    impl = kernel.impl
    if impl and kernel.impl_file:
        impl = f"{_resolved(review, kernel.impl_file)}:{impl.rpartition(':')[2]}"

    def is_its(op: str, *function: str | None) -> bool:
        """A formula's name is known only once it is loaded."""
        return function == (kernel.backend, impl) and (op == kernel.op or bool(kernel.formula))

    before, after = (
        [replace(e, reason="") for e in side if is_its(*e.subject)] for side in review.accepted
    )
    return any(e not in after for e in before) or any(e not in before for e in after)


def respecified(review: Review, everything: set[str]) -> set[str]:
    """The operators that a changed spec file defines, and those given that it may have defined."""
    head, base, files = review.head, review.base, review.change.files
    touched = [file for file in head.specs if review.graph.needs([file]).among(files)]
    if not touched and head.specs == base.specs:
        return set()
    from opcheck.conformance.operators import is_built_in
    from opcheck.conformance.registry import load_specs

    if head.specs[: len(base.specs)] != base.specs:
        return everything  # What a file that is gone defined cannot be known without running it.
    try:
        defined = load_specs(map(review.local, [*touched, *head.specs[len(base.specs) :]]))
        specs = review.specs
    except UsageError:
        return everything  # Each kernel's step gives the error, unless its build mends it.
    sources = review.needs_of_specs.among(files)
    before = b"".join(review.change.read_base(file) or b"" for file in sources)
    # An operator that a file has ceased to define is unknown now, or is opcheck's own again.
    lost = {
        op
        for op in everything
        if op not in specs or (is_built_in(specs[op]) and op.encode() in before)
    }
    return lost | {name for name, spec in defined.items() if not is_built_in(spec)}


def affected_designs(review: Review) -> list[str]:
    """Those whose functions are to be run, and that changed or are newly listed."""
    head, base, change = review.head, review.base, review.change
    listed = matching(head.designs, change.present)
    due = (set(listed) - set(matching(base.designs, listed))) | (set(listed) & set(change.files))
    return sorted(path for path in due if path.lower().endswith(DESIGN_SUFFIXES))


def affected_rfcs(review: Review) -> list[str]:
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
    is_markdown = (path for path in due if path.lower().endswith(DESIGN_SUFFIXES))
    return sorted(path for path in is_markdown if os.path.lexists(change.root / path))
