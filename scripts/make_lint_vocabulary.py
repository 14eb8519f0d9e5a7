"""Writes the word lists in rfc_lint/data/ that the linter's spelling and naming rules read.

Run it with the packages in SOURCES, pyspellchecker, pypinyin and jieba installed. The lists record
only which words those packages use, and how they are pronounced.
"""

import importlib.util
import re
import sysconfig
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "rfc_lint" / "data"
SOURCES = ("numpy", "scipy", "torch", "paddle", "jax", "sympy", "mpmath", "networkx", "hypothesis")
PADDLE_MODULES = (
    *("", ".linalg", ".fft", ".signal", ".nn", ".nn.functional", ".distribution", ".optimizer"),
    *(".optimizer.lr", ".nn.initializer", ".vision.ops", ".vision.transforms", ".geometric"),
)
WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")


def write(name: str, what: str, items: Iterable[str]) -> None:
    body = "\n".join(textwrap.wrap(" ".join(sorted(items)), 100, break_long_words=False))
    header = f"# {what}\n# Written by scripts/make_lint_vocabulary.py.\n"
    (DATA / name).write_text(header + body + "\n", encoding="utf-8")


def folder_of(package: str) -> Path:
    return Path(importlib.util.find_spec(package).submodule_search_locations[0])


def english() -> None:
    """A word that several projects use is a word. One project's misspelling stays its own."""
    folders = [*map(folder_of, SOURCES), Path(sysconfig.get_path("stdlib"))]
    projects, files = Counter(), Counter()
    for folder in folders:
        used = Counter()
        for path in folder.rglob("*.py"):
            if "site-packages" not in path.relative_to(folder).parts:
                text = path.read_text(encoding="utf-8", errors="ignore")
                used.update({word.lower() for word in set(WORD.findall(text))})
        projects.update(used.keys())
        files.update(used)
    words = {word for word in files if 4 <= len(word) <= 20}
    common = {word for word in words if projects[word] >= 5 and files[word] >= 60}
    rare = {word for word in words if projects[word] >= 3 or files[word] >= 15}
    rare |= {word for word in words if projects[word] == 2 and files[word] >= 4}
    write("english_common.txt", "Words that numerical Python projects use often.", common)
    write("english_rare.txt", "Further words that numerical Python projects use.", rare - common)


def everyday_english() -> None:
    """Of a general dictionary, only the words that could be taken for a slip are needed."""
    from spellchecker import SpellChecker

    from opcheck.rfc_lint.analysis import vocabulary

    targets = vocabulary.word_list("english_common") | vocabulary.word_list("english_field")
    neighbours = vocabulary.Neighbours(word for word in targets if len(word) >= 5)
    words = {word for word in SpellChecker().word_frequency.dictionary if word.isalpha()}
    write(
        "english_everyday.txt",
        "Everyday words one slip from a technical one. They are pyspellchecker's (MIT licence).",
        (word for word in words - vocabulary.english() if word.isascii() and neighbours.of(word)),
    )


def paddle_names() -> None:
    modules = [importlib.import_module("paddle" + name) for name in PADDLE_MODULES]
    names = {name for module in modules for name in module.__all__}
    write("paddle_names.txt", "The public names of PaddlePaddle's dense APIs.", names)


def chinese() -> None:
    from pypinyin import lazy_pinyin

    entries = (folder_of("jieba") / "dict.txt").read_text(encoding="utf-8").splitlines()
    counts = {word: int(count) for word, count, _ in map(str.split, entries)}
    simplified = {c for c in map(chr, range(0x4E00, 0x9FA6)) if c.encode("gb2312", "ignore")}
    followers, sounds = defaultdict(set), defaultdict(str)
    for word, count in counts.items():
        if len(word) == 2 and count >= 8 and simplified.issuperset(word):
            followers[word[0]].add(word[1])
    for character in sorted(simplified):
        sounds[lazy_pinyin(character)[0]] += character
    write(
        "chinese_words.txt",
        "Words of two characters: a first one, then each second. Counts are jieba's (MIT licence).",
        (first + "".join(sorted(seconds)) for first, seconds in followers.items()),
    )
    write(
        "chinese_alone.txt",
        "Characters that are often a word by themselves. Counts are jieba's (MIT licence).",
        (character for character in simplified if counts.get(character, 0) >= 12000),
    )
    write(
        "chinese_sounds.txt",
        "Characters that sound alike, by pypinyin (MIT licence).",
        sounds.values(),
    )


if __name__ == "__main__":
    english()
    everyday_english()
    paddle_names()
    chinese()
