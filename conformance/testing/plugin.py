"""The options and the summary of `conformance_tests`.

pytest loads this module in every run, so it imports nothing that pytest has not. Its annotations
are not evaluated, since older releases of pytest lack some of their names.
"""

from __future__ import annotations

from collections import Counter

import pytest

LEVELS = ("quick", "standard", "deep")  # As in the model, which a test checks.
LEFT_OUT = "opcheck left out"
"""The key under which a test records why some of its cases did not run."""
DRAWN = "opcheck seed"
"""The key under which it records a seed that was drawn."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opcheck")
    group.addoption("--opcheck-level", choices=LEVELS, help="How many cases each operator gets.")
    group.addoption(
        "--opcheck-seed", type=seed, metavar="N|random", help="Chooses the random values."
    )


def seed(text: str) -> int | str:
    """pytest's message for a wrong one has this function's name."""
    return text if text == "random" else int(text)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A test passes on the cases that ran, so the others must be shown somewhere."""
    counts: Counter[str] = Counter()
    seeds: dict[str, None] = {}
    for outcome in ("passed", "failed", "xfailed"):
        for report in terminalreporter.stats.get(outcome, ()):
            for key, value in getattr(report, "user_properties", ()):
                if key == LEFT_OUT:
                    count, _, reason = value.partition(" ")
                    counts[reason] += int(count)
                elif key == DRAWN:
                    seeds[value] = None
    for sentence in seeds:
        terminalreporter.line(f"opcheck: {sentence}")
    if counts:
        terminalreporter.section("opcheck: cases that did not run")
        for reason, count in counts.items():
            terminalreporter.line(f"{count} {reason}")
