import base64
import html
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from chesslm import load_study
from chesslm.store import index
from chesslm.utils.files import read_json
from tests.fit.planted import World, write_csv
from tests.report.made_up import Study
from tests.report.reading import ALL_DRAWN, point_at, table, traces

MARKUP = '=1+1 </script><img src=x onerror="window.ran=1"> $a_$ é'


@pytest.fixture(scope="module")
def study(chesslm, tmp_path_factory):
    """Nine runs and a prediction from them; then the predicted run, an arm and a live run."""
    study = Study(tmp_path_factory.mktemp("report") / "my study")
    for size in ("100k", "300k", "1m"):
        for tokens in (1e6, 2e6, 4e6):
            study.add(size, tokens, name=MARKUP if (size, tokens) == ("300k", 2e6) else None)
    chesslm("fit", input=study.path, out=study.path / "fit")
    for name, tokens in (("larger", 6e6), ("known", 4e6)):
        out = study.path / "predictions" / name
        chesslm("plan", input=study.path / "fit", model="1m", tokens=tokens, out=out)
    study.add("1m", 6e6, probe=True)
    study.add("100k", 2e6, name="control", arm="<b>shuffled</b>")
    study.add("300k", 8e6, name="live", finished=False)
    chesslm("report", input=study.path, out=study.path / "report")
    return study.path


@pytest.fixture(scope="module")
def page(study, open_page):
    return open_page(study / "report")


def test_the_first_screen_has_one_answer_the_labels_and_both_plots(page):
    assert page.locator("#answer .answer").all_inner_texts() == ["Yes, in these runs."]
    assert page.inner_text("#evidence #verdict") == "predicts"
    labels = page.locator("nav .label").all_inner_texts()
    assert labels == ["synthetic data", "validation puzzles", "unfinished"]
    plots = page.locator("#answer div.plot").all()
    assert len(plots) == 2
    for plot in plots:
        box = plot.bounding_box()
        assert box["y"] + box["height"] <= 768
        assert plot.locator(".js-fill").count() == 1  # the band
    assert "live" in page.inner_text("#notes")


def test_the_first_screen_has_the_task_the_scores_and_the_strongest_baseline(page, study):
    assert "chess puzzles" in page.inner_text("#task") and "synthetic" in page.inner_text("#origin")
    fitted = [row for row in table(study / "report", "runs") if row["Slope"]]
    finals = np.array([float(row["After RL"]) for row in fitted])
    scores = page.inner_text("#scores")
    assert f"9 runs of the arm main was {min(finals):.1%} to {max(finals):.1%}" in scores
    assert f"a random check, scores 6.0%. {sum(finals > 0.06)} runs beat it." in scores
    assert page.inner_text("#health-in-brief").endswith("No run is in trouble. 1 run unfinished.")


def test_a_term_is_marked_once_a_section_and_explains_itself(page):
    marked = page.evaluate(
        """[...document.querySelectorAll("section")].map((section) =>
             [...section.querySelectorAll(".term")].map((term) => term.dataset.term))"""
    )
    assert all(len(set(terms)) == len(terms) for terms in marked)
    assert sum("pretraining loss" in terms for terms in marked) > 3
    page.locator("#question-level [data-term='held out']").hover()
    assert "Left out of a fit" in page.inner_text("#tooltip")


def test_another_arms_run_has_a_row_and_a_table_sorts_by_keyboard(page):
    assert "<b>shuffled</b>" in page.inner_text("#table-runs tr[data-run=control]")
    page.locator("#table-runs th", has_text="Tokens").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    assert page.locator("#table-runs tbody tr").first.get_attribute("data-run") == "1m-6M"


def test_back_finds_the_same_run_picked_out(page, study):
    page.click("#table-runs tr[data-run=control]")
    page.click("nav a[href='#health']")
    page.goto((study / "report/figures/gain.svg").as_uri())
    page.go_back()
    page.wait_for_function(ALL_DRAWN, polling=200)
    assert page.input_value("#chooser select") == "control"
    page.keyboard.press("Escape")


def test_a_studys_rows_have_the_baselines_and_the_competing_scores(tmp_path):
    study = Study(tmp_path)
    for tokens in (1e6, 2e6, 4e6):
        study.add("100k", tokens)
    before, after = {"before": {"probe_accuracy": 0.6}}, {"after": {"probe_accuracy": 0.7}}
    study.write("analyze/0", "analyze", before | after, init="rl/0", analysis="board")
    study.write("analyze/1", "analyze", after, init="rl/1", analysis="board")
    study.write_graph()
    rows = [row for row in load_study(tmp_path) if row["step"] == 0]
    assert [row.get("probe_accuracy") for row in rows] == [0.6, 0.7, None]
    scored = read_json(tmp_path / "eval/0/result.json")["curve"][0]["by_source"]["mined"]
    assert rows[0]["legal_rate"] == pytest.approx(0.99 - scored["illegal_rate"])
    assert (rows[0]["chance"], rows[0]["random_check"]) == (0.03, 0.06)


def test_trace_truth_is_shown_before_and_after_rl(study):
    row = table(study / "report", "trace-truth")[0]
    shown = [float(row[key]) for key in ("Before RL", "After RL", "After RL low")]
    assert shown == pytest.approx([0.5, 0.9, 0.85])


def test_few_runs_each_have_a_line_of_their_own(page):
    lines = [each for each in traces(page, "health-reward") if each["mode"] == "lines"]
    assert len({(each["line"]["color"], each["line"]["dash"]) for each in lines}) == 12


def test_pointing_between_two_points_of_a_line_names_its_run(page):
    lines = {each["text"][0]: each for each in traces(page, "health-kl")}
    del lines["control"], lines["100k-2M"]  # these two coincide
    for name, line in lines.items():
        point_at(page, "health-kl", *(np.mean(line[axis][-2:]) for axis in "xy"))
        assert page.inner_text("#tooltip > :first-child") == html.unescape(name)


def test_zooming_a_log_axis_keeps_ticks_in_view(page):
    ticks = page.locator("#plot-rl-flops .xtick text")
    point_at(page, "rl-flops", 3.3e12, 15)
    page.mouse.down()
    point_at(page, "rl-flops", 4.4e12, 6)  # between the ticks that it had
    page.mouse.up()
    reset = page.locator("#figure-rl-flops .reset")
    reset.wait_for()
    zoomed = [float(text) for text in ticks.all_text_contents()]
    assert len(zoomed) >= 3 and all(3.2e12 < tick < 4.5e12 for tick in zoomed)
    assert "without your zoom" in page.inner_text("#figure-rl-flops .export-note:visible")
    reset.click()
    reset.wait_for(state="hidden")
    assert "1e13" in ticks.all_text_contents()


def test_categories_are_bars_and_hollow_marks_have_a_key(page, study):
    assert {each["type"] for each in traces(page, "bins-lichess")} == {"bar"}
    for name, key in (("pass-at-k", "after SFT"), ("rl-flops", "other arms")):
        assert key in page.inner_text(f"#figure-{name} .legend")
        assert f"<!-- {key} -->" in (study / f"report/figures/{name}.svg").read_text("utf-8")


def test_exported_numbers_say_their_units(study):
    health = table(study / "report", "health")[0]
    assert float(health["Truncated rollouts"]) == pytest.approx(0.00065)
    assert "Truncated rollouts: fraction" in health["Units"]
    assert "After RL: fraction" in table(study / "report", "runs")[0]["Units"]


def test_the_plotted_points_are_the_studys_scores(page, study):
    runs = [run["nodes"] for run in index.read_graph(study)["runs"] if run["arm"] == "main"][:-1]
    finals = [
        [read_json(study / run[s] / "result.json") for s in ("pretrain", "eval")] for run in runs
    ]
    points = [t for t in traces(page, "accuracy") if t["mode"] == "markers"]
    drawn = sorted(xy for t in points for xy in zip(t["x"], t["y"], strict=True))
    expected = sorted(
        (model["val_loss"], 100 * scores["curve"][-1]["by_source"]["mined"]["pass@1"])
        for model, scores in finals
    )
    assert np.array(drawn) == pytest.approx(np.array(expected), rel=1e-5)


def test_every_point_names_its_run_and_every_figure_is_exported(page, study):
    names = json.loads((study / "report" / "result.json").read_text())["figures"]
    assert {"rl-flops", "loss-curves", "slope", "held-out", "frontier", "pass-at-k"} < set(names)
    assert {"bins-lichess", "set-lichess", "health-reward", "arms", "equal-rollouts"} < set(names)
    for name in names:
        marked = [t for t in traces(page, name) if "markers" in t.get("mode", "")]
        assert all(len(t["text"]) == len(t["x"]) for t in marked)
        assert page.locator(f"#plot-{name} .trace").count()
        assert (study / "report" / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        svg = (study / "report" / "figures" / f"{name}.svg").read_text(encoding="utf-8")
        assert ElementTree.fromstring(svg).tag.endswith("svg") and "synthetic data" in svg
    assert "live" in {t["text"][0] for t in traces(page, "health-reward")}


def test_names_stay_text(page, study):
    trace = traces(page, "accuracy")[1]
    point_at(page, "accuracy", trace["x"][1], trace["y"][1])
    hover = page.locator("#tooltip")
    assert MARKUP in hover.text_content() and "Pretraining loss" in hover.text_content()
    assert "<b>shuffled</b>" in page.inner_text("#figure-arms .legend")
    assert MARKUP in page.inner_text("#table-runs")
    assert page.evaluate("window.ran") is None
    assert f"'{MARKUP}" in [row["Run"] for row in table(study / "report", "runs")]


def test_puzzles_are_sorted_by_all_of_their_attempts(page):
    gained, kept, missed = page.locator(".puzzle").all()
    assert "Gained" in gained.inner_text() and "scholar" in gained.inner_text()
    # Its first attempt before RL was wrong, but two others were right.
    assert "Solved before and after" in kept.inner_text() and "2 of 4" in kept.inner_text()
    assert "Black to play" in missed.inner_text() and "Qh4#" in missed.inner_text()


def test_a_puzzles_answer_is_set_apart_drawn_and_explained(page):
    gained, _, missed = page.locator(".puzzle").all()
    assert gained.locator(".final code").all_inner_texts() == ["Pa2a3", "Qh5xf7#"]
    assert gained.locator(".thinking code").all_inner_texts() == ["Qh5xf7# <sep> Ng1f3"] * 2
    before, after = gained.locator("img").all()
    fen = "r1bqkb1r/pppp1ppp/2n2n2/4p2Q/2B1P3/8/PPPP1PPP/RNB1K1NR w KQkq - 4 4"
    assert before.get_attribute("alt") == fen and before.evaluate("i => i.naturalWidth > 0")
    boards = [base64.b64decode(i.get_attribute("src").split(",")[1]) for i in (before, after)]
    assert [board.count(b"<polygon") for board in boards] == [2, 1]  # arrowheads
    illegal, malformed = missed.locator(".reason").all_inner_texts()
    assert "blocked by the pawn on d7" in illegal and "“d8 h4” is not a move" in malformed


def test_only_a_prediction_made_before_its_run_is_scored(study):
    probe, known, larger = table(study / "report", "predictions")
    assert probe["Run"] == larger["Run"] == "1m-6M"
    plan = json.loads((study / "predictions" / "larger" / "result.json").read_text())
    slope = np.diff(plan["curve"]["value"])[35] * 10  # for a tenfold compute
    row = [row for row in index.read_rows(study) if row["run"] == "1m-6M"][-1]
    expected = plan["curve"]["value"][35] + slope * np.log10(
        row["rl_flops"] / plan["curve"]["rl_flops"][35]
    )
    assert float(larger["Predicted"]) == pytest.approx(expected)
    assert float(larger["Observed"]) == row["accuracy"]
    assert known["Observed"] == ""


def test_the_exported_checkpoints_give_the_same_fit(chesslm, study, tmp_path):
    result = chesslm("fit", input=study / "report/tables/checkpoints.csv", out=tmp_path)
    expected = json.loads((study / "report" / "result.json").read_text())
    assert result["held_out_rmse"] == expected["held_out_rmse"]
    assert result["synthetic"] and set(result["test_sets"]) == {"mined", "lichess"}


@pytest.mark.usefixtures("no_exports")
def test_a_study_with_nothing_finished_has_a_report_that_follows_it(chesslm, tmp_path):
    study, keys = Study(tmp_path / "study"), {"input": tmp_path / "study", "out": tmp_path / "out"}
    study.add("100k", 1e6, finished=False)
    assert chesslm("fit", input=study.path, out=tmp_path / "fit")["spearman"] is None
    assert "loss-curves" in chesslm("report", **keys)["figures"]
    study.add("100k", 2e6)
    assert "accuracy" in chesslm("report", **keys)["figures"]


@pytest.mark.usefixtures("no_exports")
def test_studies_are_set_side_by_side_and_never_pooled(chesslm, tmp_path):
    for name, val_set in (("a", "one"), ("b", "one"), ("c", "another")):
        study = Study(tmp_path / name, val_set)
        study.add("100k", 1e6)
        study.add("100k", 2e6 if name != "b" else 3e6)
    chesslm("report", input=f"[{tmp_path}/a,{tmp_path}/b,{tmp_path}/c]", out=tmp_path / "out")
    fitted = [row["Run"] for row in table(tmp_path / "out", "runs") if row["Slope"]]
    assert fitted == ["a/100k-1M", "a/100k-2M"]
    assert [row["Arm"] for row in table(tmp_path / "out", "arms")] == ["b/main", "c/main"]
    assert table(tmp_path / "out", "arms")[0]["Pairs"] == "1"
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert 'data-group="b/main"' in page and 'data-group="c/main"' not in page


@pytest.mark.usefixtures("no_exports")
def test_variants_sizes_trouble_and_the_baseline_are_shown(chesslm, open_page, tmp_path, capsys):
    rng, rows = np.random.default_rng(0), []
    for variant, gain in (("adam", 0), (MARKUP, 0.1)):
        for row in World(seeds=(3, 1), budgets=(2e6, 4e6), flops=(1e14,)).rows(rng):
            row |= {key: row[key] + variant for key in ("run", "trunk", "data_order")}
            row |= {"variant": variant, "accuracy": row["accuracy"] + gain, "chance": 0.02}
            rows.append(row | {"fixed_answer": 0.04, "legal_move_accuracy": 0.3})
    rows[0]["trouble"] = "diverged"
    chesslm("fit", input=write_csv(tmp_path / "runs.csv", rows), out=tmp_path / "fit", margin=0.03)
    capsys.readouterr()
    chesslm("report", input=tmp_path / "fit", out=tmp_path / "out")
    assert "NO (loss_is_enough)" in capsys.readouterr().out
    page = open_page(tmp_path / "out")
    assert MARKUP in page.inner_text("#question-loss_is_enough.no")
    assert "±3 points" in page.inner_text("#question-loss_is_enough")  # the fit's own margin
    assert MARKUP in page.inner_text("#figure-accuracy .legend")
    drawn = {trace.get("name"): trace for trace in traces(page, "accuracy")}
    assert drawn["the best fixed answer"]["y"] == [4, 4] and "guessing" not in drawn
    assert drawn["in trouble"]["text"] == [rows[0]["run"]]
    assert "runs in trouble" in page.inner_text("nav")
    assert rows[0]["run"] in page.inner_text("#notes")
    assert "uses the rules" in page.inner_text("#table-other-scores")
    effect = table(tmp_path / "out", "equal-loss")[0]
    assert float(effect["Difference low"]) < 0.1 < float(effect["Difference high"])
    assert page.evaluate("window.ran") is None

    def shown_after_hiding(group):
        entry = page.locator(f"#figure-accuracy [data-group='{group}'][aria-pressed=true]")
        entry.click()
        entry.wait_for(state="detached")
        visible = [trace for trace in traces(page, "accuracy") if trace["visible"]]
        return {html.unescape(name) for trace in visible for name in trace.get("text", [])}

    # The run in trouble is of this size, and its cross goes with it.
    assert shown_after_hiding("100k params") == {r["run"] for r in rows if r["params"] == 3e5}
    assert shown_after_hiding("adam") == {f"300k-{n}M-s0{MARKUP}" for n in (2, 4)}


@pytest.fixture
def small_table(tmp_path):
    rows = World(seeds=(1,), budgets=(1e6, 2e6, 4e6), flops=(1e14,)).rows(np.random.default_rng(0))
    return write_csv(tmp_path / "runs.csv", rows)


def test_the_wandb_run_holds_the_table_and_the_plots(small_table, tmp_path):
    homes = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("DATA", "CACHE", "CONFIG")}
    environment = os.environ | homes | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

    def python(*words):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)

    imports = python(
        "-X", "importtime", "-m", "chesslm", "report", f"input={small_table}", f"out={tmp_path}/out"
    )
    assert " torch\n" not in imports.stderr
    (record,) = (tmp_path / "out").glob("wandb/offline-run-*/*.wandb")
    logged = python("-m", "wandb", "leet", "inspect", "--json", record).stdout
    assert all(word in logged for word in ("inconclusive", "plots/accuracy", "runs.csv"))
    (stored,) = record.parent.glob("files/media/table/runs*.json")
    stored = json.loads(stored.read_text())
    accuracies = [row[stored["columns"].index("accuracy")] for row in stored["data"]]
    assert accuracies == [float(row["accuracy"]) for row in table(tmp_path / "out", "checkpoints")]


@pytest.mark.usefixtures("no_exports")
def test_a_broken_wandb_costs_the_report_nothing(chesslm, small_table, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)  # importing it now fails
    chesslm("fit", input=small_table, out=tmp_path / "fit", reference_flops=5e13)
    assert chesslm("report", input=tmp_path / "fit", out=tmp_path / "out", wandb="offline")
    assert "at 5e13 RL FLOPs" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
