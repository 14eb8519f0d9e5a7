from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opcheck.conformance.model import CheckedClaim
from opcheck.reports import blocks as b
from opcheck.reports.formats import markdown as blocks_markdown
from opcheck.reports.rendering import render


class Rendered(HTMLParser):
    """What a reader sees of some Markdown, according to a parser that is not ours."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.unfolded, self.depth = [], "", "", 0
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.depth += tag == "details"

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, data):
        self.text += data
        self.unfolded += "" if self.depth else data


def test_the_verdict_comes_first_and_the_details_are_folded(run):
    text = render(run, "markdown")
    page = Rendered(text)
    assert text.startswith("## ❌ FAIL")
    assert "2 pass, 1 fail, 1 known, 1 unsupported, 1 unavailable" in page.unfolded
    replay = "opcheck replay i0/torch/float32/cpu/eager/forward/plain/1"
    assert replay in page.text
    assert replay not in page.unfolded


def test_a_run_in_which_nothing_ran_is_no_pass(report, result):
    text = render(report(result(0, "unsupported", message="no such dtype")), "markdown")
    assert text.startswith("## ❌ NOTHING CHECKED")
    assert "no such dtype" in text


def test_a_broken_claim_shows_with_its_line(report, result):
    where = {"op": "i0", "backend": "torch", "path": "rfc.md", "line": 12, "column": 3}
    claim = CheckedClaim(**where, kind="dtype", value="float16", status="broken", message="lacks")
    text = render(report(result(), claims=(claim,)), "markdown")
    assert text.startswith("## ❌ FAIL")
    assert "BROKEN | `rfc.md:12` | dtype float16" in text


def test_a_gate_shows_its_steps_and_notices_unfolded(gate):
    page = Rendered(render(gate, "markdown"))
    assert "2 of 3 steps failed" in page.unfolded
    assert "float16 was dropped" in page.unfolded
    assert page.unfolded.index("ERROR") < page.unfolded.index("rfcs/i0.md")
    assert "kernels/my 核.py:7" in page.text
    assert "+25.0% to +36.0%" in page.text


def test_markup_in_messages_stays_text(run, gate):
    for text in (render(run, "markdown"), render(gate, "markdown")):
        page = Rendered(text)
        assert not {"img", "a", "h1", "script"} & set(page.tags)
        assert page.depth == 0
        assert '<img src=x onerror="document.title=1">' in page.text
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())
        assert "\x1b" not in text


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("a1 _*`[]()<>&|~#-+=.!:\\$", min_size=1, max_size=8).filter(str.strip))
def test_any_text_reads_back_as_written(text):
    blocks = [
        b.Paragraph(text),
        b.Items([text]),
        b.Table(["h"], [[text], [b.Code(text)]]),
        b.Fold(text, [b.Paragraph(b.Code(text))]),
    ]
    document = b.Document(title="t", verdict=b.Mark("v", "muted"), summary="s", blocks=blocks)
    page = Rendered(blocks_markdown.render(document))
    lines = [line.strip() for line in page.text.splitlines() if line.strip()]
    assert lines == ["v · t", "s", *[text.strip()] * 2, "h", *[text.strip()] * 4]


def test_a_message_mentions_nobody(gate):
    text = render(replace(gate, report=None, steps=(), changed=(), speeds=()), "markdown")
    assert "team" in text
    assert "@team" not in text


@pytest.mark.parametrize("message", ["x", "核" * 20_000], ids=["short", "long"])
def test_a_huge_report_fits_in_a_comment_and_says_that_it_was_cut(report, result, gate, message):
    run = report(*(result(0, "fail", message=message, op=f"op{n}") for n in range(400)))
    for text in (render(run, "markdown"), render(replace(gate, report=run), "markdown")):
        page = Rendered(text)
        assert 40_000 < len(text.encode(errors="replace")) <= 65_536
        assert page.depth == 0
        assert page.unfolded.rstrip().endswith("The HTML and JSON reports hold the rest.")
