"""The reference that a unit test holds, and the input on which it is put beside the function."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.conformance.authoring import signatures
from opcheck.conformance.authoring.functions import MOST_ENTRIES, documented_examples
from opcheck.conformance.authoring.quoted import Quoted, of_library, quoted
from opcheck.conformance.authoring.spec_file import STAND_IN
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model import UsageError, summarize
from opcheck.conformance.specs.formula.convention import split
from opcheck.conformance.specs.opaque.api.builder import Api
from opcheck.conformance.specs.opaque.calling.example import Example, example_of
from opcheck.conformance.specs.opaque.calling.function import Function, Here
from opcheck.conformance.specs.opaque.calling.libraries import library_of, seeded_generators
from opcheck.conformance.specs.opaque.finding import shapes
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.source_file import SourceFile

_LIBRARIES = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg")
# From Paddle's names to NumPy's and SciPy's. A guess is taken only if its results agree.
_OTHER_NAMES = {
    **dict.fromkeys(("mm", "bmm", "mv"), "matmul"),
    "neg": "negative",
    "lgamma": "gammaln",
    "sigmoid": "expit",
    "log_sigmoid": "log_expit",
    "inverse": "inv",
    "matrix_exp": "expm",
    "unsqueeze": "expand_dims",
    "greater_than": "greater",
    "less_than": "less",
}
_OTHER_KEYWORDS = {"keepdim": "keepdims", "shifts": "shift", "perm": "axes", "diagonal": "k"}


@dataclass(frozen=True, eq=False)
class Reference:
    quoted: Quoted
    explorer: Explorer
    example: Example
    """As the function under test is called."""
    keywords: dict[str, str]
    """The reference's own names for some of them."""

    @property
    def takes_tensors(self) -> bool:
        return self.explorer.function.takes == "paddle"


def find_reference(name: str, api: Api | None, target: str | None, inputs: str | None) -> Reference:
    """`target` by default: the one in NAME_spec.py, or else NumPy's or SciPy's of that name."""
    if target := target or _in_spec_file(name):
        source = quoted(target)
        function = source.load()
        return _first_running(source, function, _examples(function, api, target, inputs))
    own = name.rpartition(".")[2]
    tried = []
    for source in _namesakes(own):
        tried.append(source.label)
        function = source.load()
        for example in _examples(function, api, None, inputs):
            keywords = {old: new for old, new in _OTHER_KEYWORDS.items() if old in example.params}
            with suppress(UsageError):
                found = _first_running(source, function, [example], keywords)
                if api is None or _agree(found, api):
                    return found
    why = f"NumPy and SciPy have no {own}"
    if tried:
        why = f"{' and '.join(tried)} would not give its results"
    raise UsageError(
        f"{name} needs a reference: {why}. Give --reference FILE.py:FUNC, in NumPy or SciPy; "
        f"or fill in the one that `opcheck new {name}` writes."
    )


def _in_spec_file(name: str) -> str | None:
    for stem in (name.replace(".", "_"), name.rpartition(".")[2]):
        if (file := Path(f"{stem}_spec.py")).is_file():
            text = SourceFile.read(file).text
            if re.search(rb"(?m)^def reference\((?!case\b)", text) and not _is_stand_in(text):
                return f"{file}:reference"
    return None


def _is_stand_in(text: bytes) -> bool:
    unedited = rf'"""{STAND_IN}.*\s+return (\S+) \+ \1\s*$'
    return re.search(unedited.encode(), text, re.MULTILINE) is not None


def _namesakes(name: str) -> Iterator[Quoted]:
    for module in _LIBRARIES:
        home = importlib.import_module(module)
        for own in dict.fromkeys([name, _OTHER_NAMES.get(name, name)]):
            if own in home.__all__ and callable(found := getattr(home, own)):
                # The older name, where there are two: Paddle's CI may have NumPy 1.
                older = getattr(found, "__name__", own)
                if not isinstance(found, type):
                    yield of_library(module, older if hasattr(home, older) else own)


def _examples(
    function: Callable[..., Any], api: Api | None, target: str | None, inputs: str | None
) -> Iterator[Example]:
    """The user's; or else those of the function's docstring, and then a guess."""
    header = signatures.of_function(function)
    home = (target or "").rpartition(":")[0]
    if not inputs and home.endswith((".py", ".md", ".markdown")):
        with suppress(UsageError):
            signatures.of_named(f"{home}:get_inputs")
            inputs = f"{home}:get_inputs"
    if inputs:
        yield _given(inputs, [p.name for p in header if p.is_positional])
        return
    yield from documented_examples(api) if api else ()
    if header:
        yield signatures.guessed_example(header)


def _given(inputs: str, names: list[str]) -> Example:
    def to_array(x: Any) -> Any:
        library = library_of(x)
        return library and library.to_array(x)

    def plain(x: Any) -> Any:
        return x.item() if isinstance(x, np.generic) else x

    make = Impl.of(inputs).load()
    try:
        with seeded_generators():
            args, kwargs = split(make(), None)
        keywords = {key: plain(x) for key, x in kwargs.items()}
        return example_of(list(map(plain, args)), keywords, names, to_array)
    except (Exception, SystemExit) as error:
        raise UsageError(f"the example of {inputs} is no use: {summarize(error)}") from None


def _first_running(
    source: Quoted,
    function: Callable[..., Any],
    examples: Iterable[Example],
    keywords: dict[str, str] | None = None,
) -> Reference:
    renamed = keywords or {}

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{renamed.get(key, key): x for key, x in kwargs.items()})

    reasons = []
    libraries = ["paddle"] * ("paddle" in source.packages)
    for given in examples:
        # A function that names no library is a design's, and may use a tensor's methods.
        for takes in [*libraries, "numpy", *["paddle"] * (".md:" in source.label)]:
            explorer = Explorer(Function(call, takes), Here())
            found = given if given.tested else explorer.with_roles(given)
            if isinstance(found, str):
                reasons.append(found)
            elif (trial := explorer.exact(found)).error or not trial.outputs or trial.varies:
                reasons.append(trial.error or "it gives no array, or not the same one twice")
            elif trial.lost and trial.lost == trial.size:
                reasons.append("no entry of its result is finite")
            else:
                return Reference(source, explorer, _small(explorer, found, source), renamed)
    raise UsageError(
        f"{source.label} cannot be the reference: {next(iter(reasons), 'it has no example')}. "
        "For another example, write get_inputs() beside it, or give --inputs FILE.py:FUNC."
    )


def _small(explorer: Explorer, example: Example, source: Quoted) -> Example:
    """A large example is cut down, as far as the reference takes that."""
    if example.size > MOST_ENTRIES // 8:
        smaller = shapes.regular(explorer, example, frozenset())
        example = smaller if explorer.first_valid([smaller]) else example
    if example.size > MOST_ENTRIES:
        raise UsageError(
            f"the example of {source.label} has {example.size:,} entries, and a test holds at most "
            f"{MOST_ENTRIES:,}. Give a smaller one."
        )
    # No array may hide a name that the test's own methods need.
    for name in {source.callee.partition(".")[0], "self", "scipy"} & example.arrays.keys():
        example = example.renamed(name, f"{name}_")
    return example


def _agree(reference: Reference, api: Api) -> bool:
    ours, theirs = (
        explorer.exact(reference.example, with_values=True).values
        for explorer in (reference.explorer, api.explorer)
    )
    return len(ours) == len(theirs) and all(
        x.shape == y.shape and np.allclose(to_double(x), to_double(y), 1e-4, 1e-6)
        for x, y in zip(ours, theirs, strict=True)
    )
