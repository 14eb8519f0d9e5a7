"""One call as data: its arrays and parameters by name, and the text that passes them."""

import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from opcheck.conformance.model import Form
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import OURS_IN_A_SCRIPT


@dataclass(frozen=True)
class Source:
    """An argument that no report could store, as the expression that makes it."""

    text: str


@dataclass(frozen=True)
class Spelling:
    """Which of a function's doors a call takes. By default the front one."""

    callee: str = "_f"
    is_method: bool = False
    """Whether `callee` is a method of the first argument."""
    alias: tuple[str, str] | None = None
    """A parameter, and the name under which it is passed."""
    copied: str = ""
    """The array whose copy an in-place twin writes to. That copy is the result."""


@dataclass(frozen=True, eq=False)
class Example:
    arrays: Mapping[str, Array]
    params: Mapping[str, Any]
    sources: Mapping[str, str]
    """For each other argument an expression, in the names of the arrays."""
    positional: tuple[str, ...]
    """The arguments that go by position."""
    line: str = ""
    tested: tuple[str, ...] = ()
    """The arrays that are numbers to compute on, and no indices or masks. The first one has the
    dtype under test."""
    kinds: Mapping[str, Any] = field(default_factory=dict)
    """For each of those, the `Kind` of its values."""
    widest: int = 64
    """The bits of the widest dtype that the function takes for them."""
    dtypes: tuple[str, ...] = ()
    """Those that it takes."""

    @property
    def lead(self) -> Array:
        return self.arrays[self.tested[0]]

    @property
    def size(self) -> int:
        return sum(x.size for x in self.arrays.values())

    @property
    def outline(self) -> str:
        """The same for calls that differ only in their values."""
        forms = [(name, x.shape, x.dtype.name) for name, x in self.arrays.items()]
        return repr((forms, sorted(self.params.items()), self.sources))

    def with_arrays(self, arrays: Mapping[str, Array]) -> Self:
        return replace(self, arrays={**self.arrays, **arrays})

    def with_params(self, params: Mapping[str, Any]) -> Self:
        texts = {k: x.text for k, x in params.items() if isinstance(x, Source)}
        kept = {k: x for k, x in {**self.params, **params}.items() if k not in texts}
        others = {k: x for k, x in self.sources.items() if k not in params}
        return replace(self, params=kept, sources=others | texts)

    def renamed(self, old: str, new: str) -> Self:
        """With another name for one array."""
        pattern = re.compile(rf"(?<![\w.]){old}\b")
        return replace(
            self,
            arrays={new if k == old else k: x for k, x in self.arrays.items()},
            sources={k: pattern.sub(new, text) for k, text in self.sources.items()},
            tested=tuple(new if k == old else k for k in self.tested),
            kinds={new if k == old else k: x for k, x in self.kinds.items()},
        )

    def form(
        self,
        order: Sequence[str] = (),
        picks: Sequence[str] | None = None,
        spelling: Spelling = Spelling(),
    ) -> Form:
        """`order` is that of the arrays, and `picks` take the tensors from a nested result."""
        positional, (old, new) = list(self.positional), spelling.alias or ("", "")
        positional = positional[: positional.index(old)] if old in positional else positional
        consumed = tuple(name for name in self.params if name in (*positional, old))
        args = [self.sources.get(name, name) for name in positional]
        named = [*self.sources.items(), *((name, name) for name in consumed)]
        args += [f"{new if k == old else k}={text}" for k, text in named if k not in positional]
        callee = f"{args.pop(0)}.{spelling.callee}" if spelling.is_method else spelling.callee
        body = f"{callee}({', '.join([*args, '**_k'])})"
        if copied := spelling.copied:
            body = f"(lambda {copied}: ({body}, {copied})[1])({copied}.clone())"
        elif picks is not None:
            body = f"(lambda _r: ({', '.join(f'_r{pick}' for pick in picks)}))({body})"
        heading = [*(order or self.arrays), "*", *consumed, "_f=f", "**_k"]
        return Form(f"lambda {', '.join(heading)}: {body}", consumed, line=self.line)


def example_of(
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    names: Sequence[str],
    to_array: Callable[[Any], Array | None],
    *,
    is_users: bool = False,
) -> Example:
    """`names` are those of the positional parameters. Raises `ValueError` for an argument that
    cannot be written down, unless it is the user's own."""
    spare = [f"arg{i}" for i in range(len(names), len(args))]
    positional = tuple([*names, *spare][: len(args)])
    arrays: dict[str, Array] = {}

    def text_of(x: Any, name: str) -> str:
        if (array := to_array(x)) is not None:
            while name in (*arrays, *OURS_IN_A_SCRIPT):
                name += "_"
            arrays[name] = array
            return name
        if isinstance(x, list | tuple):
            items = [text_of(item, f"{name}{i}") for i, item in enumerate(x)]
            return f"[{', '.join(items)}]" if isinstance(x, list) else f"({_listed(items)})"
        return _literal(x)

    params: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for name, x in [*zip(positional, args, strict=True), *kwargs.items()]:
        if not name.isidentifier() or keyword.iskeyword(name) or name in (*params, *sources):
            raise ValueError(f"it passes {name} twice, or under no valid name")
        if _is_plain(x) or (is_users and not _holds_array(x, to_array)):
            params[name] = x
        else:
            sources[name] = text_of(x, name)
    return Example(arrays, params, sources, positional)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items) + "," * (len(items) == 1)


def _holds_array(x: Any, to_array: Callable[[Any], Array | None]) -> bool:
    if isinstance(x, list | tuple):
        return any(_holds_array(item, to_array) for item in x)
    return to_array(x) is not None


def _is_plain(x: Any) -> bool:
    if type(x) in (list, tuple):
        return all(map(_is_plain, x))
    return x is None or type(x) in (bool, int, str) or (type(x) is float and math.isfinite(x))


def _literal(x: Any) -> str:
    if isinstance(x, Source):
        return x.text
    if _is_plain(x) or x is ...:
        return repr(x)
    if isinstance(x, float | complex):
        return f"{'complex' if isinstance(x, complex) else 'float'}({str(x)!r})"
    if isinstance(x, slice):
        return f"slice({', '.join(map(_literal, (x.start, x.stop, x.step)))})"
    if re.fullmatch(r"(paddle|torch)\.\w+", text := str(x)):  # A dtype.
        return text
    raise ValueError(f"it passes a {type(x).__name__}")
