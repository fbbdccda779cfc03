"""One page with 10 sizes, 300 runs and a collapsed one: on a desk, on a phone and in the dark."""

import re
from unittest import mock

import numpy as np
import pytest

from tests.report.made_up import crowded_study, export_nothing
from tests.report.reading import place_of, traces


@pytest.fixture(scope="module")
def page(chesslm, open_page, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowd")
    study = crowded_study(folder / "study", sizes=10, budgets=30, scored=1)
    with mock.patch("chesslm.report.page.export", export_nothing):
        chesslm("report", input=study.path, out=folder / "out")
    return open_page(folder / "out", has_touch=True)


def picked_out(page):
    """The run that each figure picks out."""
    return page.evaluate(
        """Object.fromEntries([...document.querySelectorAll("[data-chosen]")].map(
             (each) => [each.closest("figure").id, each.dataset.chosen]))"""
    )


def test_health_begins_with_the_collapsed_run_and_why(page):
    first = page.locator("#health figure").first
    rows = [row.split("\t") for row in first.locator("tbody tr").all_inner_texts()]
    assert [row[:2] for row in rows] == [
        ["collapsed", "No reward signal"],
        ["collapsed", "Lost its format"],
        ["collapsed", "Solving less"],
    ]
    assert "90% of responses were malformed" in rows[1][2]
    (cross,) = [t for t in traces(page, "health-malformed_rate") if t["name"] == "in trouble"]
    assert (cross["text"], cross["y"]) == (["collapsed"], [90])


def test_a_tiny_share_looks_tiny(page):
    low, high = page.evaluate(
        "document.getElementById('plot-health-truncated_rate').layout.yaxis.range"
    )
    assert low <= 0 and high >= 100


def test_every_run_is_drawn_and_the_legend_lists_only_sizes(page):
    lines = [each for each in traces(page, "health-reward") if each["mode"] == "lines"]
    assert len({name for each in lines for name in each["text"] if name}) == 301
    assert len({each["line"]["color"] for each in lines}) == 10
    assert page.locator("#figure-health-reward .legend > *").count() == 11


def test_a_row_or_a_line_picks_its_run_out_in_every_plot(page):
    page.click("#table-runs tr[data-run='1m-1M']")
    holding = page.evaluate(
        """[...document.querySelectorAll("div.plot")]
             .filter((plot) => plot.data.some((trace) => trace.text?.includes("1m-1M")))
             .map((plot) => plot.closest("figure").id)"""
    )
    assert len(holding) > 20 and picked_out(page) == dict.fromkeys(holding, "1m-1M")
    page.mouse.click(*place_of(page, "health-malformed_rate", 28, 90))
    assert set(picked_out(page).values()) == {"collapsed"}
    assert page.locator("#table-health .chosen").get_attribute("data-run") == "collapsed"
    page.touchscreen.tap(*place_of(page, "health-malformed_rate", 20, 90))  # again, to let it go
    assert not picked_out(page)


def contrast(*colours):
    """As the Web Content Accessibility Guidelines define it."""
    rgb = np.array([re.findall(r"\d+", colour)[:3] for colour in colours], dtype=float) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    darker, lighter = sorted(linear @ [0.2126, 0.7152, 0.0722])
    return (lighter + 0.05) / (darker + 0.05)


def test_on_a_dark_phone_plots_can_be_read_and_scrolled_past(page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        """[...document.querySelectorAll("div.plot")].every(
             (plot) => plot._fullLayout.width < 390 && plot.layout.paper_bgcolor !== "#ffffff")""",
        polling=200,
    )

    def style(selector, key):
        return page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{key}")

    paper = style("#plot-accuracy .main-svg", "backgroundColor")
    assert contrast(paper, "0 0 0") < 2
    for selector in (".xtick text", ".ytitle"):
        assert contrast(paper, style(f"#plot-accuracy {selector}", "fill")) > 4.5
    assert contrast(paper, style("#plot-accuracy .xlines-above", "stroke")) > 3

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert not page.locator(".modebar-btn").count()
    assert "more columns" in page.inner_text("#table-runs .cue")
    lines_of_each_name = page.evaluate(
        """[...document.querySelectorAll("#table-runs td:first-child")].map((cell) => {
             const range = document.createRange();
             range.selectNodeContents(cell);
             return new Set([...range.getClientRects()].map((box) => box.top)).size;
           })"""
    )
    assert set(lines_of_each_name) == {1}

    x, y = place_of(page, "accuracy", 1.5, 10)
    top, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    swipe = [("touchStart", 0), ("touchMove", 30), ("touchMove", 60), ("touchMove", 90)]
    for kind, up in swipe:
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - up}]}
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY > {top + 40}")
    assert page.locator("#figure-accuracy .reset").is_hidden()
