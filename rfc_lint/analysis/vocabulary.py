"""The words of the field, and the measure of how near two spellings are."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import cache

from rapidfuzz.distance import OSA

from opcheck.rfc_lint.parsing.markdown import Line
from opcheck.rfc_lint.parsing.template import DATA

# `\w` would run on into the Chinese text around a name.
IDENTIFIER = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z_][A-Za-z0-9_]*")
DOTTED = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*")
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
CHINESE = re.compile(r"[\u4e00-\u9fff]+")
FOREIGN_ROOTS = frozenset(
    (
        "torch",
        "pytorch",
        "tf",
        "tfp",
        "tensorflow",
        "np",
        "numpy",
        "scipy",
        "mindspore",
        "jax",
        "jnp",
    )
)
FOREIGN = re.compile(
    r"(?i)torch|tensorflow|numpy|scipy|mindspore|(?<![a-z])(?:tfp?|np|jax)(?![a-z])"
)
DENIAL = re.compile(
    r"(?i)不(?!同|仅|变|过|等|少)|无(?!论|穷|限)|没有|未|避免|去掉|去除|移除|删除"
    r"|\b(?:not?|never|without|neither|removed?|avoids?)\b|n't"
)
CLAUSE = re.compile(r"(?:[^,;。.!?]|\.(?=\w))+")
LONGEST_NAME = 48


@cache
def word_list(name: str) -> frozenset[str]:
    lines = (DATA / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(" ".join(line for line in lines if not line.startswith("#")).split())


@cache
def english() -> frozenset[str]:
    return word_list("english_common") | word_list("english_rare") | word_list("english_field")


@cache
def paddle_names() -> dict[str, str]:
    """Paddle's dense APIs by their folded names, a function rather than its class."""
    return {fold(name): name for name in sorted(word_list("paddle_names"), key=_plainness)}


def _plainness(name: str) -> tuple[bool, bool, str]:
    return not name.endswith("_"), name.islower(), name


def fold(name: str) -> str:
    """A name without its style: `LogNormal`, `log_normal` and `log_normal_` are all one."""
    return name.lower().replace("_", "")


def identifiers(lines: Iterable[Line]) -> list[str]:
    """Every identifier that a reader sees in `lines`."""
    return IDENTIFIER.findall("\n".join(line.visible for line in lines))


def length_in_words(text: str) -> int:
    """A Chinese character counts as half a word."""
    return sum(map(len, CHINESE.findall(text))) // 2 + len(IDENTIFIER.findall(text))


def leaf(path: str) -> str:
    return path.rpartition(".")[2]


def one_slip(a: str, b: str) -> bool:
    """Whether one letter added, dropped or changed, or two swapped, turns `a` into `b`."""
    return OSA.distance(a, b, score_cutoff=1) == 1


def likeness(a: str, b: str) -> float:
    """From 0 for names with nothing in common to 1 for the same name."""
    return SequenceMatcher(None, a[:LONGEST_NAME], b[:LONGEST_NAME]).ratio()


class Neighbours:
    """Finds the words that are one slip from another, in time that is free of their number."""

    def __init__(self, words: Iterable[str]) -> None:
        self._by_remainder: dict[str, list[str]] = {}
        for word in words:
            for remainder in self._remainders(word):
                self._by_remainder.setdefault(remainder, []).append(word)

    @staticmethod
    def _remainders(word: str) -> list[str]:
        if len(word) > LONGEST_NAME:
            return []
        return [word, *(word[:i] + word[i + 1 :] for i in range(len(word)))]

    def of(self, word: str) -> list[str]:
        near = {n for rest in self._remainders(word) for n in self._by_remainder.get(rest, ())}
        return sorted(other for other in near if one_slip(word, other))
