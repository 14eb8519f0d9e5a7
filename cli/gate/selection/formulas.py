"""Whether a change alters what a formula means, though its file may hold the kernel too."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator

from opcheck.cli.gate.review import Review
from opcheck.cli.gate.selection.imports import parse_python
from opcheck.cli.gate.settings import Kernel

_SCRIPT = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def formula_changed(review: Review, before: Kernel | None, kernel: Kernel) -> bool:
    if before and (before.op, before.inputs) != (kernel.op, kernel.inputs):
        return True
    names: dict[str, set[str]] = defaultdict(set)
    for target in kernel.formula:
        modules = review.needs_of_formula(kernel).modules
        for path in [target.file] if target.file else modules.get(target.where, ()):
            names[path] |= {target.name.partition(".")[0], "get_init_inputs"}
    changed = review.change.files
    for path, wanted in names.items():
        now = _reached(review.graph.read(path), wanted)
        if path in changed and now != _reached(review.change.read_base(path) or b"", wanted):
            return True
        if set(review.graph.needs([path], sources={path: now[0]}).among(changed)) - {path}:
            return True
    return False


def _reached(source: bytes, wanted: Collection[str]) -> tuple[bytes, bytes]:
    """The statements that these names rest on, and those that bind no name and may bear on any."""
    if (syntax := parse_python(source)) is None:
        return source, b""
    statements = list(_statements(syntax))
    bound = [set(_bound(statement)) for statement in statements]
    used = [{n.id for n in ast.walk(s) if isinstance(n, ast.Name)} for s in statements]
    pairs = zip(statements, bound, strict=True)
    own = {n for s, ns in pairs if not isinstance(s, ast.Import | ast.ImportFrom) for n in ns}
    names, taken = {*wanted, "*"}, set[int]()
    # `TABLE.append(x)` and `for i in ...: TABLE[i] = x` alter a name without binding it.
    altered = [
        b if isinstance(s, (*_SCOPES, ast.Assign, ast.AnnAssign)) and b else b | (u & own)
        for s, b, u in zip(statements, bound, used, strict=True)
    ]
    while more := {n for n, touched in enumerate(altered) if touched & names} - taken:
        taken |= more
        names.update(name for n in more for name in used[n])

    def text(numbers: set[int]) -> bytes:
        return "\n".join(ast.unparse(statements[n]) for n in sorted(numbers)).encode()

    return text(taken), text({n for n, names in enumerate(bound) if not names})


def _statements(syntax: ast.Module) -> Iterator[ast.stmt]:
    """Those that an import runs, with an `import` for each name."""
    for statement in syntax.body:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.If(test, _, []) if ast.dump(test) == _SCRIPT:
                pass
            case ast.Import(names):
                yield from (ast.Import([name]) for name in names)
            case ast.ImportFrom(module, names, level):
                yield from (ast.ImportFrom(module, [name], level) for name in names)
            case _:
                yield statement


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for inner in ast.iter_child_nodes(node):
            yield from _bound(inner)
