"""The gate's result for the terminal: the details first, and the steps beside the verdict."""

import io

from rich.console import Console
from rich.text import Text

from opcheck.reports import results_text
from opcheck.reports.findings import findings_text, printable
from opcheck.reports.gate import GateResult, SpeedRatio, Step

_WORDS = {
    "pass": ("ok", "green"),
    "fail": ("FAIL", "bold red"),
    "error": ("ERROR", "bold red"),
    "skip": ("skip", "dim"),
}
_MARGIN = 6


def render(result: GateResult, *, width: int = 80, colour: bool = False) -> str:
    stream = io.StringIO()
    console = Console(
        file=stream, width=width, force_terminal=colour, no_color=not colour, highlight=False
    )
    if result.report:
        body = results_text.render(result.report, width=width, colour=colour, verdict=False)
        stream.write(f"{body.rstrip()}\n\n")
    # The claims stand in the report already.
    if findings := [finding for finding in result.findings if finding.rule != "claim-broken"]:
        stream.write(f"{findings_text(findings)}\n")
    for step in result.steps:
        _step(console, step)
        for speed in result.speeds:
            if step.kind == "speed" and step.title.endswith(f" {speed.kernel}"):
                _detail(console, _speed(speed), "red" if speed.status == "slower" else "dim")
    for notice in result.notices:
        _headed(console, ("NOTE", "yellow"), notice)
    style = "bold green" if result.ok else "bold red"
    console.print()
    console.print(
        Text.assemble((result.verdict, style), " ", printable(result.summary)), soft_wrap=True
    )
    return "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())


def _headed(console: Console, word: tuple[str, str], text: str) -> None:
    """Left to the terminal to wrap, so that paths, hashes and commands can be copied whole."""
    head = (word[0].ljust(_MARGIN), word[1])
    console.print(Text.assemble(head, printable(text)), soft_wrap=True)


def _detail(console: Console, text: str, style: str) -> None:
    console.print(Text(" " * (_MARGIN + 2) + printable(text), style), soft_wrap=True)


def _step(console: Console, step: Step) -> None:
    _headed(console, _WORDS[step.status], f"{step.title}: {step.summary}")
    for line in step.lines:
        _detail(console, line, "" if step.failed else "dim")
    for line in step.log.splitlines():
        _detail(console, f"| {line.expandtabs()}", "")


def _speed(speed: SpeedRatio) -> str:
    times = f"{_duration(speed.base_seconds)} to {_duration(speed.head_seconds)}"
    interval = f"{speed.low:.2f} to {speed.high:.2f}"
    return f"{speed.workload}: {times}, {speed.ratio:.2f} ({interval}), {speed.status}"


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
