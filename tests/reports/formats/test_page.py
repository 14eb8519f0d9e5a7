import math
import re
import shutil
from itertools import product

import pytest

from opcheck.reports.rendering import render
from opcheck.reports.views.plots import error_plot, spread_plot

pytest.importorskip("jinja2")

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and afterwards requires that it logged no error and fetched nothing."""
    tab, complaints = browser.new_page(), []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(error))
    tab.on("request", lambda r: r.is_navigation_request() or complaints.append(r.url))

    def open_(html):
        (tmp_path / "report.html").write_text(html, encoding="ascii")
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    yield open_
    tab.close()
    assert complaints == []


def test_markup_in_messages_stays_text(visit, run, gate):
    for html in (render(run, "html"), render(gate, "html")):
        tab = visit(html)
        assert tab.locator("img, #injected").count() == 0
        assert tab.locator("script").count() == 1
        assert tab.title().startswith("FAIL")
        shown = tab.inner_text("main")
        assert '<img src=x onerror="document.title=1"><b id="injected">b</b> ]]> &amp;' in shown
        assert "中文" in shown


def test_the_page_follows_the_theme(visit, run):
    tab = visit(render(run, "html"))

    def brightness(scheme):
        tab.emulate_media(color_scheme=scheme)
        style = "getComputedStyle(document.body)"
        colours = tab.evaluate(f"[{style}.backgroundColor, {style}.color]")
        return [sum(map(int, re.findall(r"\d+", colour))) / 765 for colour in colours]

    (light_page, light_ink), (dark_page, dark_ink) = brightness("light"), brightness("dark")
    assert min(light_page, dark_ink) > 0.8
    assert max(dark_page, light_ink) < 0.2


def test_the_matrix_gives_each_cell_its_gravest_status(visit, run):
    row = visit(render(run, "html")).locator(".matrix tr[data-status]").first
    assert row.locator(".cell").all_inner_texts() == ["–", "✕ 99"]
    assert "1 unsupported, cuda unavailable" in row.inner_text()


def test_fifty_thousand_results_make_a_small_page_that_can_be_filtered(visit, report, result):
    points = tuple((1.7**n, n % 7 / 2) for n in range(-4, 4))
    cells = product(range(25), ["torch", "jax"], ["float32", "float64"], range(500))
    results = [
        result(n, op=f"op{op}x", backend=backend, dtype=dtype, profile=points if n < 50 else ())
        for op, backend, dtype, n in cells
    ]
    html = render(report(*results, result(500, "fail", op="op7x")), "html")
    assert len(html) < 500_000
    tab = visit(html)
    rows = tab.locator(".matrix tr[data-status]:visible")
    assert rows.count() == 50
    tab.fill("input[type=search]", "JAX op2")
    assert rows.count() == 6
    tab.fill("input[type=search]", "")
    tab.check("input[type=checkbox]")
    assert rows.count() == 1
    assert tab.locator("svg:visible").count() == 0
    rows.get_by_role("link").click()
    assert tab.locator("svg:visible").count() == 2


@pytest.mark.parametrize(
    "xs",
    [
        [0.0],
        [2.5],
        [700.0, 713.0, 720.0],
        [-1.79e308, 1.79e308],
        [-1.79e308, -1.0, -5e-324, 0.0, 1e-3, 1.0, 30.0, 1.79e308],
        [-1e30, -1.0, -1e-30],
    ],
)
def test_a_plot_keeps_its_inputs_in_order_and_inside_the_frame(xs):
    plot = error_plot("", {"float64": [(x, 1.0) for x in [*xs, math.nan, math.inf]]}, {})
    across = [x for x, _ in plot.series[0].dots]
    assert across == sorted(set(across))
    assert len(across) == len(xs)
    assert plot.left <= across[0] <= across[-1] <= plot.right
    assert plot.x_ticks


def test_thinning_a_plot_keeps_the_worst_error():
    points = [(1 + n / 10_000, 1000.0 if n == 4321 else 0.5) for n in range(10_000)]
    plot = error_plot("", {"float32": points}, {})
    heights = {label: y for y, label in plot.y_ticks}
    assert len(plot.series[0].dots) < 200
    assert min(y for _, y in plot.series[0].dots) == heights["1e3"]


def test_errors_over_the_bound_lie_right_of_its_line():
    plot = spread_plot("", {("torch", "float32"): [0.0, 0.5, 1.0, 2.0, 1e9, math.inf]})
    line = next(x for x, label in plot.x_ticks if label == "bound")
    within, over = ([x for x, _ in series.dots] for series in plot.series)
    assert (len(within), len(over)) == (3, 3)
    assert max(within) == line < min(over)
