"""Misspelt words, found against the document's own words and the vocabulary of the field."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import add

from opcheck.rfc_lint.document import Document
from opcheck.rfc_lint.markdown import Line, Span, search
from opcheck.rfc_lint.template import DATA
from opcheck.rfc_lint.vocabulary import (
    CHINESE,
    LONGEST_NAME,
    WORD,
    Neighbours,
    english,
    one_slip,
    paddle_names,
    word_list,
)

# The v of a version, as in "NumPyv1.22", is no part of the word before it.
_LETTERS = re.compile(r"[A-Za-z]{4,}(?<!v(?=\d))")
_ENDINGS = ("s", "es", "ed", "d", "ing", "er", "r", "ers", "or", "ly", "al", "able", "ic", "n", "y")
_BEGINNINGS = ("un", "re", "de", "in", "non", "pre", "sub", "multi", "co")
# Libraries mark a variant with one letter: LAPACK's dgemm and sgemm, C's fabs and expf.
_VARIANT_MARKS = "abcdfhilmnprstvxyz"
_SHORTEST = 5
_PARTICLES = (
    "的了是在和为有与以及将并但只对也就都而或从到把被不个这那"
    "其之于上下中里等一二三至即应该用使可会由向按各每所已"
)


@dataclass(frozen=True)
class Misspelling:
    where: Span
    right: str
    certain: bool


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
    return word[1:] == right[1:]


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


def _correction(word: str, counts: Counter[str], own: Neighbours) -> tuple[str, bool] | None:
    """What `word` should be, and whether that is certain."""
    if word in english() or word in paddle_names():
        return None
    near = {*own.of(word), *_common_neighbours(word), *_scrambled(word)}
    near = {right for right in near if right in english() or counts[right] > 2 * counts[word]}
    # Of "tensor" and "tensors", the plain word is the better guess.
    near = _plausible(word, near - {right + "s" for right in near}, counts)
    if not near:
        return None
    in_field = near & word_list("english_field")
    right = max(sorted(near), key=lambda right: (counts[right], right in in_field))
    # One letter more may make the name of something else, as `kernelx` could be.
    is_slip = len(word) >= _SHORTEST and not is_english(word) and not _is_variant(word, right)
    return right, in_field == {right} and is_slip


def english_misspellings(document: Document, lines: list[Line]) -> Iterator[Misspelling]:
    in_code = _words(line for line in document.lines if line.is_code)
    counts = in_code + _words(line for line in document.lines if not line.is_code)
    own = Neighbours(
        word
        for word, count in counts.items()
        if count > 1 and len(word) >= _SHORTEST and word not in word_list("english_common")
    )

    def check(run: str) -> tuple[int, str, str, bool] | None:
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
                return offset, part, right, verdict[1] and part[1:].islower() and not in_code[word]
        return None

    runs = set(_LETTERS.findall("\n".join(line.visible for line in lines)))
    known = english()
    unknown = (
        run for run in runs if run.lower() not in known and run.lower() not in document.words
    )
    slips = {run: slip for run in unknown if (slip := check(run))}
    for run in search(_LETTERS, lines if slips else ()):
        if run.text in slips:
            offset, part, right, certain = slips[run.text]
            yield Misspelling(Span(run.line, run.start + offset, part), right, certain)


@cache
def _sounds() -> dict[str, str]:
    """For each character, the group of those that sound like it."""
    return {character: group for group in word_list("chinese_sounds") for character in group}


@cache
def _followers() -> dict[str, str]:
    return {entry[0]: entry[1:] for entry in word_list("chinese_words")}


def _is_word(pair: str) -> bool:
    return len(pair) == 2 and (
        pair[1] in _followers().get(pair[0], "") or pair in word_list("chinese_field")
    )


@cache
def _confusions() -> tuple[re.Pattern[str], list[tuple[str, str]]]:
    """A quick pattern for all the listed slips, without their contexts, and then the list."""
    lines = (DATA / "chinese_confusions.txt").read_text(encoding="utf-8").splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    cores = [re.sub(r"\(\?(?:[^()]|\([^()]*\))*\)", "", wrong) for _, wrong in rows]
    return re.compile("|".join(cores)), [(right, wrong) for right, wrong in rows]


def _listed_slips(lines: list[Line]) -> Iterator[Misspelling]:
    anywhere, rows = _confusions()
    for line in lines:
        for core in anywhere.finditer(line.visible):
            for right, wrong in rows:
                if core[0][0] in wrong and (
                    match := re.compile(wrong).match(line.visible, core.start())
                ):
                    yield Misspelling(line.span(match), right.rstrip("?"), not right.endswith("?"))


def _homophones(pairs: Counter[str]) -> dict[str, str]:
    """The pairs of characters that are no word but sound like a term, each with that term."""
    sounds, field = _sounds(), word_list("chinese_field")
    alone = word_list("chinese_alone") | field
    words = set(filter(_is_word, pairs))
    terms = [term for term in field if len(term) == 2] + [word for word in words if pairs[word] > 1]
    # Keyed by the character that is right and the sound of the other. The commonest term wins.
    by_first, by_second = {}, {}
    for known in sorted(sorted(terms), key=pairs.__getitem__):
        by_first[known[0], sounds.get(known[1], "?")] = known
        by_second[known[1], sounds.get(known[0], "?")] = known
    found = {}
    for pair in pairs.keys() - words:
        first, second = pair[0], pair[1]
        for wrong, kept, term in (
            (second, first, by_first.get((first, sounds.get(second, "")))),
            (first, second, by_second.get((second, sounds.get(first, "")))),
        ):
            # Two characters that can each stand alone need not be meant as a word at all.
            stranded = term in field and kept not in alone and wrong not in _PARTICLES
            leaned_on = term in field and pairs[term or ""] > 2 and pairs[pair] == 1
            is_odd = leaned_on and wrong not in field and wrong not in _PARTICLES
            if term and (wrong not in alone or stranded or is_odd):
                found[pair] = term
    return found


def chinese_misspellings(document: Document, lines: list[Line]) -> Iterator[Misspelling]:
    """Chinese is typed by sound, so a slip puts a character of the same sound in a term."""
    lines = [line for line in lines if not line.text.isascii()]
    runs = CHINESE.findall("\n".join(line.visible for line in lines))
    if not runs:
        return
    taken = set()
    for slip in _listed_slips(lines):
        taken |= {(slip.where.line, at) for at in range(slip.where.start - 1, slip.where.end)}
        if slip.where.text not in document.words:
            yield slip
    suspects = _homophones(Counter(pair for run in runs for pair in map(add, run, run[1:])))
    for line in lines if suspects else ():
        text = line.visible
        for at, pair in enumerate(map(add, text, text[1:])):
            # Either character may belong to the word beside it, as 算 and 自 do in 计算自然.
            if (
                pair in suspects
                and not (_is_word(text[max(at - 1, 0) : at + 1]) or _is_word(text[at + 1 : at + 3]))
                and (line.number, at) not in taken
                and pair not in document.words
            ):
                yield Misspelling(Span(line.number, at, pair), suspects[pair], certain=False)
