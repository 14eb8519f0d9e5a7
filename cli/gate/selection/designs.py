"""The functions of changed design documents, where the settings ask that they be run."""

from collections.abc import Sequence
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.documents import read_document
from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel, affected_designs
from opcheck.cli.gate.settings import Kernel, plain_entry
from opcheck.cli.output import InputError
from opcheck.conformance.files import design_functions
from opcheck.conformance.model import UsageError
from opcheck.reports.gate_result import Step, StepStatus


def design_kernels(
    review: Review, due: Sequence[AffectedKernel], found: Found
) -> list[AffectedKernel]:
    """One for each function that stands for a known operator, and that no entry names."""
    kernels = []
    for path in affected_designs(review):
        status: StepStatus = "skip"
        try:
            functions, more = _in_document(review, path)
            fresh = [item for item in more if not _is_as_at_base(review, path, item.kernel)]
            kernels += [
                item for item in fresh if all(item.kernel.impl != d.kernel.impl for d in due)
            ]
            if fresh:
                continue
            summary = "its code is unchanged" if more else "it has no complete function to run"
            if functions and not more:
                summary = f"no operator is known for {some(functions)}"
                found.notices.append(f"{path} was not run: {summary}. Add a spec or an entry.")
        except (InputError, UsageError) as error:
            status, summary = "error", str(error)
        found.steps.append(
            Step(kind="kernel", title=f"code of {path}", status=status, summary=summary)
        )
    return kernels


def _is_as_at_base(review: Review, path: str, kernel: Kernel) -> bool:
    """An edit to the prose must not fail on an old fault of the code."""
    was, name = review.change.files.get(path), (kernel.impl or "").rpartition(":")[2]
    if not (was and matching(review.base.designs, [was])):
        return False
    try:
        before = rfc_lint.decode(review.change.read_base(was) or b"").text
    except rfc_lint.LintError:
        return False
    old, new = (
        [[code for _, code in f.statements] for f in design_functions(text) if f.name == name]
        for text in (before, read_document(Path(review.local(path))).text)
    )
    return old == new


def _in_document(review: Review, path: str) -> tuple[list[str], list[AffectedKernel]]:
    from opcheck.conformance.workers import Impl

    local = review.local(path)
    functions = rfc_lint.runnable_functions(
        read_document(Path(local)).text, template=review.lint.template
    )
    kernels = []
    for function in functions:
        if op := next((name for name in function.operators if name in review.specs), None):
            impl = f"{local}:{function.name}"
            entry = plain_entry(
                op, impl, Impl.of(impl).default_backend, review.head, review.change.root
            )
            kernels.append(
                AffectedKernel(entry, None, [path], ["`designs` lists it"], is_design=True)
            )
    return [function.name for function in functions], kernels
