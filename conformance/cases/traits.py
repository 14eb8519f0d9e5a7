"""The words by which failures are told apart."""

from opcheck.conformance.model import COMPLEXES, Case, Spec
from opcheck.conformance.model.arrays.entries import has_subnormal
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays


def traits_of(spec: Spec, case: Case, dtype: str, *, valid: bool) -> tuple[str, ...]:
    case = spec.filled(case)
    traits = ["complex"] if dtype in COMPLEXES else []
    traits += [f"{name}={value!r}" for name, value in case.params.items()]
    traits += case.traits
    if valid and spec.traits is not None:
        traits += spec.traits(case)
    traits += [layout for layout in case.layouts() if layout != "contiguous"]
    traits += [
        f"no {role.name}" for role, x in zip(spec.roles, case.arrays, strict=True) if x is None
    ]
    for role, value in zip(spec.roles, case.arrays, strict=True):
        if value is None:
            continue
        if isinstance(value, Sparse):
            traits += [value.format.upper(), f"{value.indices.dtype.name} indices"]
        if role.is_emptied(value):
            traits.append("empty")
        if has_subnormal(stored_arrays(value)[0]):
            traits.append("subnormal")
    rank = max((value.ndim for value in case.present().arrays), default=0)
    traits.append(f"rank {rank}" if rank <= 3 else "rank 4 to 9" if rank <= 9 else "rank above 9")
    return tuple(dict.fromkeys(traits))
