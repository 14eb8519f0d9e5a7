"""Misspelt English words, found against the document's own words and those of the field."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from string import ascii_lowercase

from opcheck.rfc_lint.analysis.vocabulary import (
    LONGEST_NAME,
    WORD,
    Neighbours,
    english,
    one_slip,
    paddle_names,
    word_list,
)
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, Span, search

# The v of a version, as in "NumPyv1.22", is no part of the word before it.
_LETTERS = re.compile(r"[A-Za-z]{4,}(?<!v(?=\d))")
_ENDINGS = ("s", "es", "ed", "d", "ing", "er", "r", "ers", "or", "ly", "al", "able", "ic", "n", "y")
_BEGINNINGS = ("un", "re", "de", "in", "non", "pre", "sub", "multi", "co")
# Libraries mark a variant with one letter: LAPACK's dgemm and sgemm, C's fabs and expf.
_VARIANT_MARKS = "abcdfhilmnprstvxyz"
_BRITISH = re.compile(r"(?<=[a-z]{2}[iy])s(?=e[sdr]?$|ing$|ations?$)|(?<=[a-z]{3}o)u(?=r)")
_SHORTEST = 5
_MOST_UNKNOWN = 5000


@dataclass(frozen=True)
class Misspelling:
    where: Span
    right: str
    certain: bool
    # A second reading, where the document gives no sure way to choose.
    other: str = ""


def is_english(word: str) -> bool:
    """Whether lower-case `word` is in the vocabulary, or is formed from a word that is."""
    words = english()
    stems = [word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending)]
    stems += [word.removeprefix(start) for start in _BEGINNINGS if word.startswith(start)]
    listed = word in words or word in paddle_names() or word in word_list("english_everyday")
    return listed or any(stem in words for stem in stems)


@cache
def _common() -> frozenset[str]:
    words = word_list("english_common") | word_list("english_field")
    return frozenset(word for word in words if len(word) >= _SHORTEST)


@cache
def _by_ends() -> dict[tuple[int, str], list[str]]:
    """The common words by length and start, and by minus their length and end."""
    index: dict[tuple[int, str], list[str]] = {}
    for word in _common():
        index.setdefault((len(word), word[:2]), []).append(word)
        index.setdefault((-len(word), word[-2:]), []).append(word)
    return index


def _common_neighbours(word: str) -> Iterator[str]:
    """One slip leaves the start or the end of a word as it was."""
    for length in range(len(word) - 1, len(word) + 2):
        for end in ((length, word[:2]), (-length, word[-2:])):
            yield from (other for other in _by_ends().get(end, ()) if one_slip(word, other))


def _scrambled(word: str) -> Iterator[str]:
    """Long words of the field that have the same letters, start and end: Pyrotch."""
    for other in _by_ends().get((len(word), word[:2]), ()) if len(word) > 6 else ():
        if (
            other[-1] == word[-1]
            and other in word_list("english_field")
            and sorted(other) == sorted(word)
        ):
            yield other


def _words(lines: Iterable[Line]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for run, count in Counter(_LETTERS.findall("\n".join(line.visible for line in lines))).items():
        for word in [run] if run.islower() else WORD.findall(run):
            counts[word.lower()] += count
    return counts


def _is_variant(word: str, right: str) -> bool:
    """Whether the two differ only at an end, as the names of sibling functions do."""
    if word[1:] == right or word[:-1] == right:
        mark = word[0] if word[1:] == right else word[-1]
        return mark in _VARIANT_MARKS and mark * 2 not in (word[:2], word[-2:])
    # Two forms of one word, of which the lists hold only one: perceive, perceived.
    is_inflection = len(word) > 6 and right in (word + "s", word + "d")
    return word[1:] == right[1:] or is_inflection


@cache
def _parts() -> frozenset[str]:
    return word_list("english_common") | word_list("english_short")


def _is_compound(word: str) -> bool:
    parts = _parts()
    return any(word[:i] in parts and word[i:] in parts for i in range(2, len(word) - 1))


def _plausible(word: str, near: set[str], counts: Counter[str]) -> set[str]:
    """Those of `near` that the author is likely to have meant by `word`."""
    field, basic = word_list("english_field"), word_list("english_keywords")
    swapped = {right for right in near if sorted(right) == sorted(word)}
    frequent = {right for right in near if counts[right] > 2 * counts[word]}
    if is_english(word):
        # "spares" is a word, but not in a document that is all about "sparse".
        constant = {right for right in near & basic if counts[right] >= 10 * counts[word]}
        near = (swapped & frequent) | {right for right in constant if not word.startswith(right)}
    elif near and _is_compound(word):
        near = swapped | {
            r for r in near if counts[r] > counts[word] and (len(r) > 5 or r in field)
        }
    # Short words crowd together, so it takes more to tell a slip from an abbreviation.
    if len(word) < _SHORTEST:
        near &= field & frequent
    elif len(word) == _SHORTEST:
        near &= field | {right for right in swapped if counts[right]}
    return {r for r in near if not _is_variant(word, r) or (r in basic and word.startswith(r))}


@cache
def _dictionary() -> frozenset[str]:
    return english() | word_list("english_everyday")


def _has_one_reading(word: str, right: str, counts: Counter[str]) -> bool:
    """Whether `word` can only be a slip for `right`, and is no name nor another language's word."""
    # At an end, one letter more makes a name: llength, indexx.
    doubled = any(
        word[i - 1] == word[i] and word[:i] + word[i + 1 :] == right
        for i in range(2, len(word) - 1)
    )
    swapped = sorted(word) == sorted(right) and one_slip(word, right)
    # A changed letter is how mpnet differs from mxnet, and Vektor from vector.
    dropped = len(right) > len(word) >= 6 and word[-1] == right[-1] and counts[right] > counts[word]
    is_habit = counts[word] > max(2, counts[right])
    if is_english(word) or is_habit or word[0] != right[0] or not (doubled or swapped or dropped):
        return False
    splits = [(word[:i], word[i:]) for i in range(len(word) + 1)]
    edits = {a + c + b[cut:] for a, b in splits for c in ("", *ascii_lowercase) for cut in (0, 1)}
    edits |= {a + b[1::-1] + b[2:] for a, b in splits}
    return edits & _dictionary() <= {right, right + "s"}


def _correction(word: str, counts: Counter[str], own: Neighbours) -> tuple[str, bool, str] | None:
    """What `word` should be, whether that is certain, and what else it may be."""
    if word in english() or word in paddle_names():
        return None
    near = {*own.of(word), *_common_neighbours(word), *_scrambled(word)}
    if _BRITISH.sub(lambda letter: "z" * (letter[0] == "s"), word) in near:
        return None
    near = {right for right in near if right in english() or counts[right] > 2 * counts[word]}
    # Of "tensor" and "tensors", the plain word is the better guess.
    near = _plausible(word, near - {right + "s" for right in near}, counts)
    if not near:
        return None
    in_field = near & word_list("english_field")
    right, *others = sorted(near, key=lambda right: (-counts[right], right not in in_field, right))
    is_slip = len(word) >= _SHORTEST and _has_one_reading(word, right, counts)
    certain = in_field == {right} and is_slip
    other = next((term for term in others if term in in_field or term in paddle_names()), "")
    return right, certain, "" if certain else other


def english_misspellings(document: Document, lines: list[Line]) -> Iterator[Misspelling]:
    in_code = _words(line for line in document.lines if line.is_code)
    counts = in_code + _words(line for line in document.lines if not line.is_code)
    own = Neighbours(
        word
        for word, count in counts.items()
        if count > 1 and len(word) >= _SHORTEST and word not in word_list("english_common")
    )

    def check(run: str) -> tuple[int, str, str, bool, str] | None:
        """A name in mixed case is checked whole, then in parts: PyTroch, ReduceMaxmium."""
        for offset, part in [(0, run), *((m.start(), m[0]) for m in WORD.finditer(run))]:
            word = part.lower()
            if (
                not _SHORTEST - 1 <= len(word) <= LONGEST_NAME
                or word in document.words
                or part.isupper()
            ):
                continue
            verdict = _correction(word, counts, own)
            if verdict and not part[1:].islower() and verdict[0] not in word_list("english_field"):
                continue  # Capitals inside a word make a proper name of it.
            # A name that the code uses is as its author wants it, unless it is a key word.
            if verdict and (not in_code[word] or verdict[0] in word_list("english_keywords")):
                right = verdict[0].capitalize() if part[0].isupper() else verdict[0]
                return (
                    offset,
                    part,
                    right,
                    verdict[1] and part == run and part[1:].islower() and not in_code[word],
                    verdict[2],
                )
        return None

    runs = dict.fromkeys(_LETTERS.findall("\n".join(line.visible for line in lines)))
    known = english()
    unknown = (
        run for run in runs if run.lower() not in known and run.lower() not in document.words
    )
    slips = {run: slip for run in islice(unknown, _MOST_UNKNOWN) if (slip := check(run))}
    for run in search(_LETTERS, lines if slips else ()):
        if run.text in slips:
            offset, part, right, certain, other = slips[run.text]
            yield Misspelling(Span(run.line, run.start + offset, part), right, certain, other)
