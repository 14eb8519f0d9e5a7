"""What `opcheck new` knows of specs: how to start one, and what an existing one tests."""

import shlex
from collections.abc import Sequence

from opcheck.rfc_lint import PlanFacts

_HIGHEST_PADDLE_RANK = 9

_SPEC = '''\
"""The spec of {name}, and a kernel to judge. Both compute x / (1 + |x|) until you edit them.

{command}
"""

import math

import numpy as np

from opcheck.conformance import elementwise


def exact(x):
    """The mathematics, on mpmath numbers. opcheck derives the gradient from it."""
    return x / (1 + abs(x))


spec = elementwise(
    "{name}",
    exact=exact,
    domain=(-math.inf, math.inf),  # Outside it, the result must be NaN.
    landmarks=[0],  # Zeros, poles and kinks. Cases crowd around them, on both sides.
)


def kernel(x):
    """The code under test. It gets NumPy arrays, or those of --backend."""
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))).astype(x.dtype)
'''


def run_command(name: str, file: str) -> str:
    return shlex.join(["opcheck", "run", name, "--spec", file, "--impl", f"{file}:kernel"])


def spec_skeleton(name: str, file: str) -> str:
    command = run_command(name, file).replace("\\", "\\\\").replace('"', '\\"')
    return _SPEC.format(name=name, command=command)


def plan_facts(api: str, spec_files: Sequence[str]) -> PlanFacts | None:
    """What the spec of an API such as paddle.sparse.sum tests, if it has one."""
    from opcheck.conformance.plan import plan
    from opcheck.conformance.registry import find_spec, load_specs
    from opcheck.conformance.spec import family_name

    *modules, function = api.split(".")
    specs = load_specs(spec_files)
    name = api if api in specs else f"sparse_{function}" if "sparse" in modules else function
    if name not in specs and not spec_files:
        return None
    spec = find_spec(name, specs)
    cases = [planned for planned in plan(spec, spec.dtypes[:1], 0, "standard") if planned.valid]
    ranks = {max(array.ndim for array in planned.case.arrays) for planned in cases}
    if modules[:1] in ([], ["paddle"]):
        # The document is for Paddle, and must not promise a rank that Paddle's tensors lack.
        ranks = {min(rank, _HIGHEST_PADDLE_RANK) for rank in ranks}
    return PlanFacts(
        dtypes=spec.dtypes,
        highest_rank=max(ranks, default=0),
        reference="mpmath",
        backward=spec.gradient is not None,
        error_cases=tuple(family_name(family).replace("-", " ") for family in spec.invalid),
    )
