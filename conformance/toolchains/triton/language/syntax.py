"""Python that means one thing to the compiler, and would mean another if it were only run."""

import ast
import functools
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from opcheck.conformance.toolchains.triton.language.semantics import block


def _call(function: Any, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function.__name__, ast.Load()), list(args), [])


class _AsCompiled(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_Assign(self, node: ast.Assign) -> Any:
        node.value = self.visit(node.value)
        return super().visit_Assign(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        """A loop's index is a block, with a dtype and methods such as `to`."""
        self.generic_visit(node)
        over = node.iter
        if isinstance(over, ast.Call) and ast.unparse(over.func).rpartition(".")[2] == "range":
            steps = [word.value for word in over.keywords if word.arg == "step"]
            node.iter = _call(_typed_range, *over.args, *steps)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """`and` and `or` work entry by entry, and only a constant cuts them short."""
        is_and = ast.Constant(isinstance(node.op, ast.And))
        whole, *rest = map(self.visit, node.values)
        name = f"_so_far_{node.lineno}_{node.col_offset}_{node.end_col_offset}"
        for part in rest:
            so_far = ast.Name(name, ast.Load())
            kept = ast.NamedExpr(ast.Name(name, ast.Store()), whole)
            whole = ast.IfExp(
                _call(_settles, kept, is_and), so_far, _call(_joined, so_far, part, is_and)
            )
        return ast.copy_location(whole, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call(_negated, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """The compiler wraps each constant in a `constexpr`, and the interpreter leaves it bare."""
        self.generic_visit(node)
        is_unwrapping = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call(_unwrapped, node.value) if is_unwrapping else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("min", "max"):
            node.func, node.args = ast.Name(_extreme.__name__, ast.Load()), [node.func, *node.args]
        return node


def _typed_range(*bounds: Any) -> Any:
    is_wide = any(getattr(x, "dtype", None) == tl.int64 or abs(_whole(x)) >= 2**31 for x in bounds)
    dtype = tl.int64 if is_wide else tl.int32
    return (tl.tensor(block([i], dtype), dtype) for i in range(*map(_whole, bounds)))


def _whole(bound: Any) -> int:
    return int(bound.__index__())


def _truth(x: Any) -> Any:
    return x if x.dtype == tl.int1 else x != 0


def _settles(x: Any, is_and: bool) -> bool:
    return not isinstance(x, tl.tensor) and bool(x) != is_and


def _joined(x: Any, y: Any, is_and: bool) -> Any:
    if not isinstance(x, tl.tensor) or _settles(y, is_and):
        return y
    if not isinstance(y, tl.tensor):
        return x
    return _truth(x) & _truth(y) if is_and else _truth(x) | _truth(y)


def _negated(x: Any) -> Any:
    return x == 0 if isinstance(x, tl.tensor) else not x


def _unwrapped(x: Any) -> Any:
    return x.value if isinstance(x, tl.tensor) else getattr(x, "value", x)


def _extreme(named: Any, *values: Any, **options: Any) -> Any:
    if named not in (min, max) or not any(isinstance(x, tl.tensor) for x in values):
        return named(*values, **options)
    pair = tl.minimum if named is min else tl.maximum
    return functools.reduce(functools.partial(pair, **options), values)


def install() -> None:
    for function in (_typed_range, _settles, _joined, _negated, _unwrapped, _extreme):
        setattr(interpreter, function.__name__, function)  # A rewritten kernel sees its names.
    interpreter.FunctionRewriter.ast_transformer = _AsCompiled()
