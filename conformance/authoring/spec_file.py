"""The spec file that `opcheck new` writes. It runs as it is, on a stand-in for the mathematics."""

import shlex
from contextlib import suppress
from pathlib import Path

from opcheck.conformance.authoring import signatures
from opcheck.conformance.authoring.functions import documented_examples, find_api
from opcheck.conformance.authoring.signatures import Header
from opcheck.conformance.authoring.writing import Written, arguments_of, assignments, in_a_docstring
from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.opaque.calling.example import Example
from opcheck.conformance.specs.opaque.calling.function import Crashed

STAND_IN = "TODO: the mathematics"
"""It marks a reference that has not been written yet."""

_ELEMENTWISE = '''\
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

_FROM_A_SIGNATURE = '''\
"""The spec of {name}, and a kernel to judge. Both compute {body} until you edit them.

The signature is that of {origin}.

{command}
"""

import numpy as np

from opcheck.conformance import from_formula


def reference({header}):
    """{stand_in}, in NumPy or SciPy. opcheck derives the gradient from it."""
    return {body}


def get_inputs():
    """One valid input, as arguments and keywords. opcheck varies its shapes and values."""
{inputs}
    return [{args}], {{{kwargs}}}


spec = from_formula(reference, get_inputs, name="{name}")


def kernel({header}):
    """The code under test. It gets NumPy arrays, or those of --backend."""
    return {body}
'''


def spec_file(name: str, file: str, function: str | None = None) -> Written:
    """`function` has the signature, as FILE.py:FUNC or DESIGN.md:FUNC. By default it is sought."""
    command = shlex.join(["opcheck", "run", name, "--spec", file, "--impl", f"{file}:kernel"])
    notes = [f"Judge its kernel with:\n  {command}"]
    origin, header, example = _signature(name, function)
    if not header:
        text = _ELEMENTWISE.format(name=name, command=in_a_docstring(command))
        return Written(text, ["No signature was found, so it is for a function of x.", *notes])
    example = example or signatures.guessed_example(header)
    args, kwargs = arguments_of(example)
    first = next(iter(example.sources))
    first += "[0]" * (example.sources[first] not in example.arrays)
    text = _FROM_A_SIGNATURE.format(
        name=name,
        origin=in_a_docstring(origin),
        command=in_a_docstring(command),
        header=signatures.header_source(header),
        stand_in=STAND_IN,
        body=f"{first} + {first}",
        inputs="\n".join(assignments(example.arrays, 4)),
        args=", ".join(args),
        kwargs=", ".join(f'"{key}": {x}' for key, x in kwargs.items()),
    )
    return Written(text, [f"It has the signature of {origin}.", *notes])


def _signature(name: str, function: str | None) -> tuple[str, Header, Example | None]:
    """Where it is from, its parameters, and an example if that has one."""
    if function:
        if not (header := signatures.of_named(function)):
            raise UsageError(f"{function} has no parameter to start from")
        return function, header, None
    if api := find_api(name, ("paddle", "torch")):
        with suppress(Crashed):
            header = api.place.call(signatures.of_api, api.op)
            examples = (x for x in documented_examples(api) if _fits(x, header))
            return api.op, header, next(examples, None) if header else None
    own = name.rpartition(".")[2]
    for design in sorted(Path().glob(f"*api_design_for_{own}.md"), reverse=True):
        with suppress(UsageError):
            return str(design), signatures.of_named(f"{design}:{own}"), None
    return "", [], None


def _fits(example: Example, header: Header) -> bool:
    """A docstring may show another of a function's signatures."""
    names, given = [p.name for p in header], {*example.params, *example.sources}
    positional = [p.name for p in header if p.is_positional]
    needed = {p.name for p in header if p.default is None}
    is_in_order = list(example.positional) == positional[: len(example.positional)]
    first = next(iter(example.sources.values()))
    is_flat = first in example.arrays or first.lstrip("[(").startswith(tuple(example.arrays))
    return is_in_order and is_flat and needed <= given <= set(names) and not _names_a_dtype(example)


def _names_a_dtype(example: Example) -> bool:
    return any(x in text for text in example.sources.values() for x in ("paddle.", "torch."))
