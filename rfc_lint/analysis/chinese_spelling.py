"""Misspelt Chinese words: listed slips, and characters that only sound like a term's."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from operator import add

from opcheck.rfc_lint.analysis.spelling import Misspelling
from opcheck.rfc_lint.analysis.vocabulary import CHINESE, word_list
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, Span
from opcheck.rfc_lint.parsing.template import DATA

_PARTICLES = (
    "的了是在和为有与以及将并但只对也就都而或从到把被不个这那"
    "其之于上下中里等一二三至即应该用使可会由向按各每所已"
)
_CONTEXT = 8
_LONGEST_WORD = 4


def _is_cut(text: str, slip: Span) -> bool:
    """Whether a word of the sentence takes a part of the slip, as 周期 does in 周期中."""
    import rjieba  # type: ignore[import-untyped, unused-ignore]

    start = max(0, slip.start - _CONTEXT)
    words = rjieba.tokenize(text[start : slip.end + _CONTEXT], hmm=False)
    first, last = slip.start - start, slip.end - start
    return any(a < first < b < last or first < a < last < b for _, a, b in words)


def _is_in_dictionary(word: str) -> bool:
    import rjieba  # type: ignore[import-untyped, unused-ignore]

    return bool(rjieba.has_word(word))


def _has_other_reading(text: str, slip: Span) -> bool:
    """Whether any word at all overlaps the slip. 收到 is one, even where 受到 is likelier."""
    return any(
        _is_in_dictionary(text[start:end])
        for start in range(max(0, slip.start - _LONGEST_WORD + 1), slip.end)
        for end in range(max(start + 2, slip.start + 1), min(start + _LONGEST_WORD, len(text)) + 1)
    )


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
                    where = line.span(match)
                    if not _is_cut(line.visible, where):
                        certain = right.endswith("!") and not _has_other_reading(
                            line.visible, where
                        )
                        yield Misspelling(where, right.rstrip("!"), certain)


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
                and not _is_in_dictionary(pair)
                and not _is_cut(text, Span(line.number, at, pair))
            ):
                yield Misspelling(Span(line.number, at, pair), suspects[pair], certain=False)
