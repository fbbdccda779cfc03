"""What the page makes of a table of runs: its lines, and what it admits that it cannot know."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from chesslm.fit.fit import analyse
from chesslm.fit.fit_data import data_of
from chesslm.fit.inputs import read_runs
from chesslm.fit.trend import effect_of_loss, line_behind
from chesslm.fit.wording import signed
from chesslm.report.first_screen import the_answer
from chesslm.report.fit_plots import FitPlots
from chesslm.report.plots import Palette
from tests.fit.planted import World, write_csv

RESULTS = Path(__file__).parents[2] / "docs/results"


def headline(table):
    runs, _ = read_runs([table])
    fit, data = analyse(runs, [], None, None), data_of(runs, "main", None)
    palette = Palette({run.name: run.last.params for run in runs})
    return fit, list(FitPlots(fit, data, runs, palette).headline())


def test_a_baseline_far_above_the_points_is_told_in_words(tmp_path):
    rows = World(seeds=(1, 1), budgets=(1e6, 2e6)).rows(np.random.default_rng(0))
    rows = [row | {"chance": 0.01, "random_check": 0.9} for row in rows]
    fit, (figure, _) = headline(write_csv(tmp_path / "runs.csv", rows))
    assert "Above this plot, a random check scores 90.0%" in figure.caption
    assert max(max(series.y) for series in figure.series) < 0.5
    assert any("No run beats a random check" in note for note in fit["notes"])


@pytest.mark.parametrize("study", ["ladder", "math"])
def test_a_line_its_band_and_its_sentence_are_one_fit_within_what_is_possible(study):
    fit, figures = headline(RESULTS / f"{study}.csv")
    for figure, name, lowest in zip(figures, ("level", "beyond_sft"), (0, -1), strict=True):
        x, y = np.hstack([[s.x, s.y] for s in figure.series if s.runs])
        (line,) = [series for series in figure.series if series.has_band]
        slope, intercept = np.polyfit(x, y, 1)
        assert line.y == pytest.approx((intercept + slope * line.x).clip(lowest, 1))
        effect = fit["questions"][name]["effect"]
        assert effect["value"] == pytest.approx(-slope * np.ptp(x))
        assert signed(effect) in figure.caption and effect["high"] <= 1
        assert lowest <= min(line.low) and max(line.high) <= 1
        assert np.ptp(figure.limits("y")) < 2 * 100 * np.ptp([*y, *line.y])


@pytest.mark.parametrize(
    ("margin", "word", "words"),
    [(0.001, "no", "end differently"), (0.01, "inconclusive", "Not sure"), (0.1, "yes", "alike")],
)
def test_a_study_at_one_loss_leads_with_whether_loss_is_enough(margin, word, words):
    runs, _ = read_runs([RESULTS / "matched.csv"])
    fit = analyse(runs, [], None, None, margin=margin)
    answer, title, reason = the_answer(fit, data_of(runs, "main", None))
    assert answer == word and words in title and "Vary the size" not in reason
    # With a margin of one point, the 95% interval is beyond it and the corrected one is not.
    assert ("the largest of 6 comparisons" in reason) == (word == "inconclusive")


def test_the_band_holds_a_true_line_at_least_95_times_in_100():
    world, rng = World(level=lambda loss: 0.5 - 0.2 * loss, flops=(1e14,)), np.random.default_rng(0)
    held = []
    for _ in range(100):
        data = data_of(world.runs(rng), "main", None)
        losses = np.linspace(data.loss.min(), data.loss.max(), 5)
        band = line_behind(data, data.final, effect_of_loss(data, data.final), losses)
        held.append((band["low"] <= world.level(losses)) & (world.level(losses) <= band["high"]))
    assert stats.binom.ppf(0.01, 100, 0.95) / 100 <= np.mean(held) < 0.995


@pytest.mark.usefixtures("no_exports")
@pytest.mark.parametrize(
    ("columns", "origin", "health"),
    [
        ({}, "It is unknown whether", "It is unknown for 2 runs"),
        ({"synthetic": False, "trouble": ""}, "The data are real.", "No run is in trouble."),
    ],
)
def test_origin_and_health_are_unknown_unless_given(chesslm, tmp_path, columns, origin, health):
    rows = World(seeds=(1,), budgets=(1e6, 2e6)).rows(np.random.default_rng(0))
    source = write_csv(tmp_path / "runs.csv", [row | columns for row in rows])
    chesslm("fit", input=source, out=tmp_path / "fit")
    for source, out in ((tmp_path / "fit", "a"), (tmp_path / "a/tables/checkpoints.csv", "b")):
        chesslm("report", input=source, out=tmp_path / out)
        page = (tmp_path / out / "report.html").read_text(encoding="utf-8")
        assert f'id="origin">{origin}' in page and re.search(f"Health.</b> {health}", page)


@pytest.mark.usefixtures("no_exports")
def test_a_table_of_losses_has_a_page_with_their_law(chesslm, tmp_path):
    keys = ("run", "params", "tokens", "val_loss")
    rows = World(seeds=(1, 1), budgets=(1e6, 2e6)).rows(np.random.default_rng(0))
    models = {row["run"]: {key: row[key] for key in keys} for row in rows}
    source = write_csv(tmp_path / "runs.csv", [*models.values()])
    result = chesslm("report", input=source, out=tmp_path / "out")
    assert result["figures"] == ["loss-law"] and "coefficients" in result["tables"]
