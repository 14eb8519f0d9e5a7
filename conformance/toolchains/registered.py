"""Has torch.library.opcheck look at each registered operator that a kernel calls.

A wrong schema or fake kernel leaves every eager result right, and breaks compiled code.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from opcheck.conformance.model import Fault, Problem, summarize
from opcheck.conformance.toolchains.observation import Observation

_TESTS = {"test_schema": "schema", "test_faketensor": "fake kernel"}
_MOST_ENTRIES = 2**16  # It runs the operator twice more, and compares copies of the arguments.
# The operator has no fake kernel, or torch cannot compare tensors of its dtype, such as float8.
_CANNOT_TEST = r"no fake impl|UnsupportedOperatorException|not implemented for \\?'"

_TORCHS_OWN = """aten prim prims c10d c10d_functional export fsdp inductor inductor_prims mkl mkldnn
    onednn onnx profiler quantization quantized quantized_decomposed rngprims sparse streams
    symm_mem _c10d_functional _dtensor _native _quantized"""

_verdicts: dict[Hashable, list[Problem]] = {}


def is_torchs(op: Any) -> bool:
    return str(op).partition(".")[0] in _TORCHS_OWN.split()


@contextmanager
def _recording(calls: list[tuple[Any, Any, Any]]) -> Iterator[None]:
    """By the operators' classes. Under a dispatch mode, torch.compile would compile nothing."""
    import torch

    def recording(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_users = not is_torchs(op)
            copies = is_users and not torch.compiler.is_compiling() and _copied((args, kwargs))
            result = real(op, *args, **kwargs)
            if copies and isinstance(op, torch._ops.OpOverloadPacket):
                name = torch._C._jit_resolve_packet(str(op).replace(".", "::"), *args, **kwargs)
                op = getattr(op, name)
            if copies:
                calls.append((op, *copies))
            return result

        return call

    real = {kind: kind.__call__ for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)}
    try:
        for kind, call in real.items():
            kind.__call__ = recording(call)
        yield
    finally:
        for kind, call in real.items():
            kind.__call__ = call


def _copied(arguments: Any) -> Any:
    """With their strides, before the operator may change them. None if they will not do."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def copy(x: Any) -> Any:
        storage = x.untyped_storage().clone()
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

    for x in (leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)):
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
        if (
            not is_plain
            or x.layout != torch.strided
            or x.untyped_storage().nbytes() > 64 * _MOST_ENTRIES
        ):
            return None
    return tree_map_only(torch.Tensor, copy, arguments)


@contextmanager
def checking(seen: Observation) -> Iterator[None]:
    call = seen.call
    if not (
        call is not None
        and call.backend == "torch"
        and call.cell.mode == "eager"
        and call.cell.check != "invalid"
        and sum(x.size for x in call.case.arrays) <= _MOST_ENTRIES
    ):
        yield
        return
    calls: list[tuple[Any, Any, Any]] = []
    with _recording(calls):
        yield
    found = [problem for made in calls for problem in _problems(seen, *made)]
    seen.problems += {problem.symptom: problem for problem in found}.values()


def _problems(seen: Observation, op: Any, args: Any, kwargs: Any) -> list[Problem]:
    import torch
    from torch.utils._pytree import tree_map_only

    forms = tree_map_only(torch.Tensor, lambda x: (x.shape, x.stride(), x.dtype), (args, kwargs))
    key = (op, repr(forms), seen.call and seen.call.cell.device)
    if key not in _verdicts and not (seen.fault or seen.obstacle):
        results = torch.library.opcheck(
            op, args, kwargs, test_utils=tuple(_TESTS), raise_exception=False
        )
        _verdicts[key] = [
            Problem(
                Fault("registration", _TESTS[test], op.name()),
                f"torch.library.opcheck fails {test}: {summarize(error)}",
            )
            for test, error in results.items()
            if isinstance(error, Exception)
            and not re.search(_CANNOT_TEST, repr(error))
            and not (seen.fault or seen.obstacle)
        ]
    return _verdicts.get(key, [])
