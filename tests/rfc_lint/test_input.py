"""A file gives the same findings however it was saved."""

import codecs
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opcheck.rfc_lint import (
    MAX_BYTES,
    LintError,
    Settings,
    apply_fixes,
    decode,
    lint_document,
    read_claims,
)


@pytest.fixture
def draft(chinese):
    return chinese.edit(
        "临时张量", "临时涨量", "CPU 和 GPU", "CPU", "两周内完成。", "", "(Tensor)", "(Tensoor)"
    )


def summary(text, name, shift=0):
    return [(f.line - shift, f.rule, f.message) for f in lint_document(text, path=name)]


def widen(text):
    return re.sub("[!-~]", lambda c: chr(ord(c[0]) + 0xFEE0), text).replace(" ", "\u3000")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "gb18030"),
    ],
)
def test_an_encoding_is_read_and_written_back(chinese, mark, encoding):
    data = mark + chinese.text.encode(encoding)
    source = decode(data)
    assert source.text == chinese.text
    assert source.encode(source.text) == data


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: "\u200b".join(text),
        lambda text: "\ufeff" + text.replace("\n", "\u202c\n\u202a"),
        widen,
    ],
    ids=["crlf", "cr", "trailing-space", "nbsp", "zero-width", "bidi", "full-width"],
)
def test_invisible_and_wide_characters_change_no_finding(draft, change):
    expected = summary(draft.text, draft.name)
    assert len(expected) >= 4
    assert summary(change(draft.text), draft.name) == expected


def test_front_matter_only_moves_the_lines(chinese):
    draft = chinese.edit("CPU 和 GPU", "CPU")
    matter = "---\ntitle: 涨量\ndate: 1999-01-01\n---\n"
    assert summary(matter + draft.text, draft.name, shift=4) == summary(draft.text, draft.name)


@pytest.mark.parametrize(
    "date",
    [
        *("2024/03/01", "2024.3.1", "2024-3-1", "2024年3月1日", "2024 年 03 月 01 日", "20240301"),
        *("March 1, 2024", "1st Mar 2024", "01.03.2024", "3/1/24", "2024-03-01T10:00:00Z"),
    ],
)
def test_other_spellings_of_the_date_are_understood(chinese, date):
    assert chinese.edit("2024-03-01", date).lint() == []


def test_columns_and_fixes_count_the_invisible_characters(chinese):
    draft = chinese.edit("临时张量", "临\u200b时\u200b涨\u200b量\u200b")
    [finding] = draft.lint()
    assert draft.at(finding).startswith("涨")
    assert "临\u200b时\u200b张量\u200b。" in apply_fixes(draft.text, [finding])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "binary"),
        (bytes(range(1, 32)) * 4, "binary"),
        ("涨量 é".encode()[:-1] + b"\xff", "UTF-8"),
        (b"a" * (MAX_BYTES + 1), "larger than 2 MiB"),
        (b"# A\n" * 500_000, "longer than 50,000 lines"),
        (b"\r" * 50_001, "longer than 50,000 lines"),
    ],
    ids=["png", "control", "broken", "large", "long", "long-cr"],
)
def test_what_is_no_document_is_refused(data, cause):
    with pytest.raises(LintError, match=cause):
        decode(data)


def test_an_empty_file_lacks_every_section():
    rules = [finding.rule for finding in lint_document("")]
    assert rules.count("section-missing") == 8


def test_a_heading_after_deep_nesting_is_still_seen(chinese):
    nested = "".join("  " * depth + "- 项\n" for depth in range(60)) + "\n" + ">" * 500 + " 引\n"
    assert chinese.edit("两周内完成。", nested).lint() == []


PIECES = (
    "",
    "`",
    "```",
    "#",
    "|",
    "(",
    ")",
    "[",
    "<!--",
    "-->",
    "$$",
    ">",
    "\n",
    "\u200b",
    "İ",
    "涨量",
)


@settings(
    derandomize=True, max_examples=100, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 60), st.sampled_from(PIECES))))
def test_a_damaged_document_gets_findings_that_lie_inside_it(draft, damage):
    text = draft.text
    for start, length, piece in damage:
        text = text[:start] + piece + text[start + length :]
    lines = text.split("\n")
    findings = lint_document(text, path=draft.name)
    for place in (*findings, *read_claims(text)):
        assert 1 <= place.line <= len(lines)
        assert 1 <= place.column <= len(lines[place.line - 1]) + 1
    assert apply_fixes(text, findings).count("\n") == text.count("\n")


def test_a_rule_stops_after_two_thousand_places():
    [finding] = lint_document("涨量。\n" * 2500, settings=Settings(select=["typo"]))
    assert len(finding.fixes) == 2000
