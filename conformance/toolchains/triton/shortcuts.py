"""Spares the interpreter work that cannot change a result, which is most of its time."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def interpret_language() -> None:
    """Once, where the interpreter would do and undo it for every launch and every `tl.sum`."""
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda _: interpreter._LangPatchScope()


def _remember_types() -> None:
    make_type, make_block = tl.block_type.__init__, tl.tensor.__init__
    types: dict[tuple[Any, ...], dict[str, Any]] = {}
    blocks: dict[str, dict[str, Any]] = {}

    def known_type(self: Any, element_ty: Any, shape: Any) -> None:
        lengths = shape.values if isinstance(shape, tl.tuple) else shape
        key = (element_ty.name, *[n.value if type(n) is tl.constexpr else n for n in lengths])
        if not all(type(n) is int for n in key[1:]):
            make_type(self, element_ty, shape)  # It will say what is wrong.
        elif key in types:
            self.__dict__.update(types[key])
        else:
            make_type(self, element_ty, shape)
            types[key] = dict(vars(self))

    def known_block(self: Any, handle: Any, type: Any) -> None:
        if type.name not in blocks:
            make_block(self, None, type)
            blocks[type.name] = dict(vars(self))
        self.__dict__.update(blocks[type.name], handle=handle)

    tl.block_type.__init__, tl.tensor.__init__ = known_type, known_block
    tl.block_type.to_ir = lambda self, _: self


def install() -> None:
    builder, semantic = interpreter.interpreter_builder, interpreter.TritonSemantic
    # The checks for integer overflow assert nothing unless Triton is debugging.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    broadcast = semantic.broadcast_impl_value

    def broadcast_if_needed(self: Any, a: Any, b: Any) -> Any:
        is_even = a.type.is_block() == b.type.is_block()
        is_same = is_even and a.handle.data.shape == b.handle.data.shape
        return (a, b) if is_same else broadcast(self, a, b)

    semantic.broadcast_impl_value = broadcast_if_needed
    _remember_types()
