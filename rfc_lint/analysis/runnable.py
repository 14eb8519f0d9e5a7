"""The functions of a design that `opcheck run --impl DESIGN.md:FUNC` can run. None is run here."""

from dataclasses import dataclass

from opcheck.conformance.files import SUPPLIED, design_functions
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import word_list
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.template import Template, default_template


@dataclass(frozen=True)
class RunnableFunction:
    """`operators` are the names under which an operator may stand for it, the likeliest first."""

    name: str
    line: int
    last_line: int
    operators: tuple[str, ...]


def runnable_functions(text: str, *, template: Template | None = None) -> list[RunnableFunction]:
    """A design's own complete functions: not the survey's, and none for another framework."""
    complete = [
        function
        for function in design_functions(text)
        if not function.problem
        and function.framework in ("paddle", "")
        and function.free - SUPPLIED.keys() <= word_list("paddle_names")
    ]
    if not complete:
        return []
    document = Document(text, "", template or default_template())
    others = {line.number for line in document.body("survey", "comparison", "tests")}
    own = list({f.name: f for f in complete if f.line not in others}.values())
    helpers = {
        n for f in own for n, code in f.statements if not n <= f.line <= n + code.count("\n")
    }
    apis, prefix = subject(document).names, "sparse_" * subject(document).is_sparse
    # A workaround often has a name of its own, as `pairwise_dist` has in the design of cdist.
    unnamed = apis if len(apis) == 1 and all(f.name != apis[0] for f in own) else []
    found = []
    for f in sorted(own, key=lambda function: function.line):
        is_helper = f.line in helpers or f.name.startswith("_")
        names = (f.name, *(() if is_helper else unnamed))
        operators = tuple(prefix + name.removeprefix(prefix) for name in names)
        found.append(RunnableFunction(f.name, f.line, f.last_line, operators))
    return found
