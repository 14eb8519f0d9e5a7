"""Each layer's error against its bound: as a table, and for a page as a plot."""

import math
from collections.abc import Sequence
from dataclasses import replace

from opcheck.conformance.model import Layer, Report, pattern_of
from opcheck.reports import blocks as b
from opcheck.reports.views.matrix import group_by, number
from opcheck.reports.views.plots import Plot, sequence_plot

_MOST_IN_FULL = 48
_MOST_WRONG = 12
_WORDS = {"pass": "ok", "fail": "FAIL", "known": "known"}
_CAPTION = "Each layer by itself: its error as a share of its bound"


def _is_wrong(layer: Layer) -> bool:
    return layer.status in ("fail", "known")


def _table(layers: Sequence[Layer], *, has_details: bool) -> b.Table:
    def row(layer: Layer) -> list[b.Line]:
        mark = b.Mark(_WORDS.get(layer.status, "not judged"), b.TONES[layer.status])
        details: list[b.Line] = [b.Code(layer.kind), layer.note] if has_details else []
        return [b.Code(layer.title), mark, number(layer.forward), number(layer.backward), *details]

    head = ["layer", "", "forward", "backward", *["class", "note"] * has_details]
    return b.Table(head, list(map(row, layers)), figures=not has_details)


def _in_short(layers: Sequence[Layer]) -> list[Layer]:
    """The first wrong ones, and then the worst figures of each kind that a stack repeats."""
    if len(layers) <= _MOST_IN_FULL:
        return list(layers)
    wrong = [layer for layer in layers if _is_wrong(layer)][:_MOST_WRONG]
    rest = (layer for layer in layers if layer not in wrong)

    def worst(alike: Sequence[Layer]) -> Layer:
        if len(alike) == 1:
            return alike[0]
        return replace(
            alike[0],
            path=f"{pattern_of(alike[0].path)} ×{len(alike)}",
            call=1,
            forward=max((x.forward for x in alike if x.forward is not None), default=None),
            backward=max((x.backward for x in alike if x.backward is not None), default=None),
        )

    return [*wrong, *map(worst, group_by(rest, lambda x: (pattern_of(x.path), x.status)).values())]


def for_terminal(layers: Sequence[Layer]) -> list[b.Block]:
    table = _table(_in_short(layers), has_details=False)
    return [b.BLANK, b.Paragraph(_CAPTION, muted=True), table] if layers else []


def folded(report: Report, *, in_full: bool) -> list[b.Block]:
    layers = report.layers if in_full else _in_short(report.layers)
    return [b.Fold(_CAPTION, [_table(layers, has_details=True)])] if layers else []


def plot(layers: Sequence[Layer]) -> Plot:
    shares = {
        "forward": [layer.forward for layer in layers],
        "backward": [layer.backward for layer in layers],
    }
    # A crash or an exception has no figure, and must not look like a gap.
    for place, layer in enumerate(layers):
        if _is_wrong(layer) and max(layer.forward or 0, layer.backward or 0) <= 1:
            shares["forward"][place] = math.inf
    first = next((layer.title for layer in layers if _is_wrong(layer)), "")
    title = "error / bound" + f"; the first wrong layer is {first}" * bool(first)
    return sequence_plot(title, "the layers, in the order in which their calls end", shares)
