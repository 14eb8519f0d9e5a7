"""Has torch.library.opcheck look at each registered operator that a kernel calls.

A wrong schema or fake kernel leaves every eager result right, and breaks compiled code.
"""

import re
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from opcheck.conformance.model import Problem, Symptom, summarize, torch_names
from opcheck.conformance.toolchains.observation import Observation

_TESTS = {"test_schema": "schema", "test_faketensor": "fake kernel"}
_MOST_ENTRIES = 2**16  # It runs the operator twice more, and compares copies of the arguments.
_HAS_NO_FAKE = r"no fake impl|UnsupportedOperatorException"

_users_operators: set[str] = set()
_verdicts: dict[Hashable, list[Problem]] = {}


def _operators() -> set[str]:
    torch = sys.modules.get("torch")
    if torch is None:
        return set()
    torch_names.require(torch_names.FOR_CALLS)
    return set(torch._C._dispatch_get_all_op_names())


@contextmanager
def noting_registrations() -> Iterator[None]:
    before = _operators()
    yield
    torchs = {"aten", "prim", "prims", *(name.partition("::")[0] for name in before)}
    _users_operators.update(n for n in _operators() if n.partition("::")[0] not in torchs)


@cache
def _recorder() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.calls: list[tuple[Any, Any, Any]] = []

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            copies = _copied((args, kwargs)) if op.name() in _users_operators else None
            result = op(*args, **kwargs)
            if copies:
                self.calls.append((op, *copies))
            return result

    return Recorder


def _copied(arguments: Any) -> Any:
    """With their strides, before the operator may change them. None if they will not do."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def copy(x: Any) -> Any:
        storage = x.untyped_storage().clone()
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

    for x in (leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)):
        if x.layout != torch.strided or x.untyped_storage().nbytes() > 64 * _MOST_ENTRIES:
            return None
    return tree_map_only(torch.Tensor, copy, arguments)


@contextmanager
def checking(seen: Observation) -> Iterator[None]:
    call = seen.call
    if not (
        _users_operators
        and call is not None
        and call.cell.mode == "eager"
        and call.cell.check != "invalid"
        and sum(x.size for x in call.case.arrays) <= _MOST_ENTRIES
    ):
        yield
        return
    with _recorder()() as recorder:
        yield
    found = [problem for made in recorder.calls for problem in _problems(seen, *made)]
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
                symptom=Symptom("registration", _TESTS[test], op.name()),
                message=f"torch.library.opcheck fails {test}: {summarize(error)}",
            )
            for test, error in results.items()
            if isinstance(error, Exception)
            and not re.search(_HAS_NO_FAKE, repr(error))
            and not (seen.fault or seen.obstacle)
        ]
    return _verdicts.get(key, [])
