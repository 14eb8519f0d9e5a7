"""Reads a C++ or CUDA file as its top-level definitions, and the kernels that it registers.

It is no compiler: every branch of an `#if` is read, and only the file's own macros are expanded.
C++ parsers do no better here, since Paddle defines and registers most kernels through macros.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>//(?:\\\r?\n|[^\n])*|/\*.*?(?:\*/|\Z))
      | (?P<directive>^[ \t]*\#(?:\\\r?\n|[^\n])*)
      | "(?:\\.|[^"\\\n])*" | \d[\w.']* | '(?:\\.|[^'\\\n])*' | \w+ | :: | \#\# | [^\s\\]""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_REGISTER = re.compile(r"PD_(REGISTER_(\w+_)?KERNEL|CUSTOM_KERNEL_REGISTER)(_FOR_ALL\w+)?")
_NO_NAMES = {"operator", "final", "const", "template", "typename", "static_assert"}
_MOST_EXPANDED = 1 << 17  # Tokens. A macro may name itself.
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}


class Token(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class Registration:
    kernel: str
    device: str
    """As written: CPU, GPU, KPS, XPU and so on."""
    layout: str
    dtypes: frozenset[str] | None
    """None stands for all."""
    conditions: tuple[str, ...]
    line: int


@dataclass(frozen=True)
class Definition:
    """A function, type, constant, macro or registration. Comments and layout do not count."""

    words: tuple[str, ...]
    conditions: tuple[str, ...]
    """The `#if`s around it."""
    line: int = field(compare=False)
    registration: Registration | None = field(compare=False, default=None)

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(self.words)

    @property
    def is_include(self) -> bool:
        return self.words[:2] == ("#", "include")

    @cached_property
    def names(self) -> frozenset[str]:
        """What it defines or declares. Empty where that cannot be told."""
        words = self.words
        if words[0] == "#":
            return frozenset(words[2:3] if words[1:2] in [("define",), ("undef",)] else ())
        if self.registration or words[:2] == ("using", "namespace"):
            return frozenset()
        if _is_macro_call(words):
            # A header's macro, which pastes the name of a kernel together from its first argument.
            return frozenset(f"{word}{end}" for word in words[2:3] for end in ("", "Kernel"))
        head = [word for word in _head(words) if word not in _NO_NAMES]
        names = head[-3:] if head[-2:-1] == ["::"] else head[-1:]
        # Paddle's namespaces are in lower case, and its classes are not.
        return frozenset(n for n in names if n.isidentifier() and (n == head[-1] or n[0].isupper()))


def _is_macro_call(words: Sequence[str]) -> bool:
    return len(words) > 1 and words[0].isupper() and words[1] == "("


def _head(words: Sequence[str]) -> Iterator[str]:
    """The words up to the name, less those in angle brackets and in attributes."""
    angles = attribute = 0
    for before, word in zip(("", *words), words, strict=False):
        if attribute or (word == "(" and before.startswith("__") and before.endswith("__")):
            attribute += (word == "(") - (word == ")")
        elif word in "<>":
            angles += 1 if word == "<" else -1
        elif angles <= 0:
            if word in ("(", "{", "=", "[", ";", ":"):
                return
            yield word


def _tokens(text: str) -> Iterator[Token]:
    line, at = 1, 0
    for match in _TOKEN.finditer(text):
        line, at = line + text.count("\n", at, match.start()), match.start()
        if match.lastgroup != "comment":
            yield Token(match[0].strip(), line)


def _words(directive: str) -> list[str]:
    """The dot keeps a leading # from opening a directive again."""
    return [token.text for token in _tokens(". " + re.sub(r"\\\r?\n", " ", directive))][1:]


def _arguments(words: Sequence[str], brackets: str = "()") -> list[list[str]]:
    """Those of the call that the words open with, from its parenthesis on."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for word in words[1:]:
        depth += (word in brackets[::2]) - (word in brackets[1::2])
        if depth < 0:
            break
        if word == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(word)
    return arguments


class _Reader:
    def __init__(self, text: str) -> None:
        self._pending = deque(_tokens(text.removeprefix("\ufeff")))
        self._macros: dict[str, tuple[list[str] | None, list[str]]] = {}
        self._conditions: list[str] = []
        self._room = _MOST_EXPANDED
        self.found: list[Definition] = []

    def read(self) -> None:
        while self._pending:
            first = self._pending[0]
            if first.text[0] == "#":
                self._directive(self._pending.popleft())
                continue
            conditions = tuple(self._conditions)
            words = self._statement()
            if _is_macro_call(words) and self._expand(words, first.line):
                continue
            if len(words) > 1:
                registration = self._registration(words, conditions, first.line)
                self.found.append(Definition(tuple(words), conditions, first.line, registration))

    def _directive(self, token: Token) -> None:
        words = _words(token.text)
        verb, stack = "".join(words[1:2]), self._conditions
        if verb.startswith("if"):
            stack.append(" ".join(words))
        elif verb.startswith("el") and stack:
            stack[-1] += " " + " ".join(words)
        elif verb == "endif":
            del stack[-1:]
        elif verb != "pragma":
            if define := _DEFINE.match(token.text):
                parameters = None if define[2] is None else re.findall(r"[\w.]+", define[2])
                self._macros[define[1]] = parameters, _words(define[3])
            self.found.append(Definition(tuple(words), tuple(stack), token.line))

    def _statement(self) -> list[str]:
        """Empty for what opens or closes a namespace."""
        words: list[str] = []
        depth = 0
        branches: list[int] = []
        while self._pending:
            token = self._pending.popleft()
            word = token.text
            if word[0] == "#" and len(word) > 2:
                inner = _words(word)
                verb = "".join(inner[1:2])
                if verb.startswith("if"):
                    branches.append(depth)
                elif verb.startswith("el") and branches:
                    depth = branches[-1]  # Each branch may open the same brace.
                elif verb == "endif":
                    del branches[-1:]
                self._directive(token)
                words += inner if depth else ()
                continue
            if not depth and word == "{" and ("namespace" in words[:2] or words[1:] == ['"C"']):
                return []
            words.append(word)
            depth += (word in "({") - (word in ")}")
            if depth <= 0 and (word in ";}" or (word == ")" and self._ends_call(words))):
                break
        return words

    def _ends_call(self, words: Sequence[str]) -> bool:
        return _is_macro_call(words) and not (self._pending and self._pending[0].text == "{")

    def _expand(self, words: Sequence[str], line: int) -> bool:
        parameters, body = self._macros.get(words[0], (None, []))
        if parameters is None or self._room <= 0:
            return False
        arguments = _arguments(words[1:])
        values = dict(zip(parameters, arguments, strict=False))
        if "..." in parameters:
            rest = arguments[len(parameters) - 1 :]
            values["__VA_ARGS__"] = [word for one in rest for word in (",", *one)][1:]
        expanded: list[str] = []
        for word in (word for part in body for word in values.get(part, [part])):
            if len(expanded) > 1 and expanded[-1] == "##":
                expanded[-2:] = [expanded[-2] + word]
            else:
                expanded.append(word)
        expanded += words[sum(len(one) + 1 for one in arguments) + 2 :]
        self._room -= len(expanded) + 1
        self._pending.extendleft(Token(word, line) for word in reversed(expanded) if word != "#")
        return True

    def _registration(
        self, words: Sequence[str], conditions: tuple[str, ...], line: int
    ) -> Registration | None:
        if not (_is_macro_call(words) and _REGISTER.fullmatch(words[0])):
            return None
        plain = []
        for word in words[1:]:
            parameters, body = self._macros.get(word, ([], []))
            plain += body if parameters is None else [word]
        arguments = ["".join(one) for one in _arguments(plain, "()<>")]
        if words[0].endswith("_BACKEND_DTYPE"):
            arguments.insert(1, "ALL_BACKEND")
        if len(arguments) < 4:
            return None
        kernel, device, layout, _, *types = arguments
        dtypes = frozenset(map(_dtype, filter(None, types)))
        return Registration(kernel, device, layout, dtypes or None, conditions, line)


def _dtype(written: str) -> str:
    name = re.sub(r"\w*::", "", written)
    return _DTYPES.get(name, name.removesuffix("_t"))


def definitions(source: bytes) -> list[Definition]:
    reader = _Reader(source.decode(errors="replace"))
    reader.read()
    return reader.found
