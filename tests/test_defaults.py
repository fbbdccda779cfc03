"""What a user gets who gives no key: the recipe that works, or a word on why it did not."""

import os
import shutil
import subprocess
import sys

import pytest

from chesslm import commands
from chesslm.config import overrides
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.study.graph import Graph
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_jsonl

RL = {"steps": 1, "prompts": 2, "eval_puzzles": 8}


def graph_of(*words):
    return Graph(commands.parse("study", [*words, "out=nowhere"]))


@pytest.mark.parametrize("name", overrides.presets())
def test_every_preset_has_the_recipe_and_enough_runs_for_a_verdict(name):
    graph = graph_of(f"study={name}")
    runs = [{s: graph.nodes[n].settings for s, n in run["nodes"].items()} for run in graph.runs]
    assert all(run["rl"].full_lr_groups and run["sft"].new_token_spread for run in runs)
    trunks = {run["trunk"] for run in graph.runs}
    assert len({run["pretrain"].seed for run in runs}) == len(trunks) >= 3
    pairs = {(run["pretrain"].model, run["pretrain"].tokens) for run in runs}
    assert len(pairs) >= 6 or graph.settings.target_losses
    assert graph.settings.primary != "mined"


def test_a_tree_is_the_papers_only_if_every_size_can_learn_it():
    def tree(*words):
        keys = graph_of(*words).nodes["traces/shared"].settings
        return keys.first_moves, keys.lines, keys.plies

    assert tree("study=paper") == tree("sizes=[5m,1b]") == (8, 8, 5)
    assert tree("prompt=history") == tree("sizes=[2m,1b]") == (2, 1, 1)
    assert tree("sizes=[5m]", "traces.lines=2") == (8, 2, 5)


def test_the_default_presets_prompt_does_not_bar_another_task():
    graph = graph_of("task=math", "primary=generated", "text.tokens=1e6")
    assert graph.nodes["traces/shared"].settings.format == "text"


def test_an_sft_that_has_not_taught_the_format_says_so_and_rl_blames_it(
    chesslm, pretrained, traces, puzzles, tmp_path, caplog
):
    brief = chesslm("sft", init=pretrained, traces=traces, tokens=2000, out=tmp_path / "sft")
    assert brief["malformed_rate"] > 0.5 and "has not taught the format" in caplog.text
    rl = chesslm("rl", init=tmp_path / "sft", puzzles=puzzles, **RL, out=tmp_path / "rl")
    assert "The starting model" in rl["trouble"]["format_not_learnt"]
    assert "lower lr" not in caplog.text


def test_a_studys_summary_and_page_name_dropped_traces_and_a_rate_at_the_edge(
    chesslm, preset, in_this_process, tmp_path, capsys
):
    words = ["budgets=[4000]", "sft.context=150", "pick_rates.sft=[1e-3,2e-3]"]
    chesslm("study", preset, *words, "pick_rates.widen=0", out=tmp_path)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "traces were dropped" in text and "picked at the edge" in text


def test_a_study_that_is_being_tuned_keeps_off_the_test_puzzles(
    chesslm, preset, in_this_process, tmp_path
):
    words = [preset, "budgets=[4000]", "traces.format=marked_answer", f"out={tmp_path}"]
    chesslm("study", *words, "split=val")
    assert commands.parse("study", [f"out={tmp_path}", "seeds=2"]).split == "val"
    assert commands.parse("study", [*words, "rerun_from=rl"]).split == "val"
    assert commands.parse("study", [*words, "~arms.other"]).split == "val"
    assert commands.parse("study", words).split == "val"
    assert commands.parse("study", [*words, "split=test"]).split == "test"


def test_scores_at_two_temperatures_are_not_fitted_together(
    chesslm, preset, in_this_process, tmp_path
):
    usual, greedy = tmp_path / "usual", tmp_path / "greedy"
    chesslm("study", preset, "budgets=[4000]", "traces.format=marked_answer", out=usual)
    chesslm("study", "eval.temperature=0", rerun_from="eval", out=shutil.copytree(usual, greedy))
    with pytest.raises(UserError, match=r"one test_set.*temperature"):
        chesslm("fit", input=f"[{usual},{greedy}]", out=tmp_path / "fit")


def test_a_trunk_is_not_tuned_for_the_budgets_of_a_size_that_is_left_out():
    study = commands.parse("study", ["study=ladder", "sizes=300k", "budgets=2e6"])
    assert (study.sizes, study.budgets, study.trunks_tuned_for) == (["300k"], [2e6], 2e6)


def test_epochs_replace_the_tokens_of_the_run_that_is_repeated(
    chesslm, pretrained, traces, tmp_path
):
    chesslm("sft", init=pretrained, traces=traces, tokens=500, out=tmp_path / "short")
    longer = commands.parse("sft", [f"like={tmp_path / 'short'}", "epochs=5", "out=longer"])
    assert (longer.epochs, longer.tokens) == (5, None)


def test_token_limits_leave_room_for_the_longest_puzzle(
    chesslm, pretrained, all_games, puzzles, tmp_path
):
    chesslm("puzzles", mine=all_games, mined=30, mate_shares="[1]", out=tmp_path / "short")
    short = {"puzzles": tmp_path / "short"}
    chesslm("traces", **short, format="marked_answer", out=tmp_path / "traces")
    chesslm("sft", init=pretrained, traces=tmp_path / "traces", epochs=1, out=tmp_path / "sft")
    chesslm("rl", init=tmp_path / "sft", **short, **RL, max_new_tokens=8, out=tmp_path / "rl")

    solutions = [each.solution for each in load_puzzles(puzzles, "val")]
    longest = max(len(b"".join(moves)) + len(moves[::2]) for moves in solutions)
    keys = {"init": tmp_path / "rl", "puzzles": puzzles, "samples": 1}
    assert chesslm("eval", **keys, out=tmp_path / "scores")["max_new_tokens"] >= longest > 8
    with pytest.raises(UserError, match=f"answers take up to {longest} tokens"):
        chesslm("eval", **keys, max_new_tokens=8, out=tmp_path / "refused")
    with pytest.raises(UserError, match="too few to answer 100%"):
        chesslm("rl", **RL, init=tmp_path / "rl", **short, max_new_tokens=3, out=tmp_path / "none")


def test_the_solved_rate_stands_beside_any_reward(chesslm, finetuned, puzzles, tmp_path):
    keys = RL | {"prompts": 4, "reward": "legal", "inspect_every": 1}
    chesslm("rl", init=finetuned, puzzles=puzzles, **keys, out=tmp_path)
    stops = [line["stop"] for line in read_jsonl(tmp_path / "rollouts.jsonl")]
    logged = read_jsonl(tmp_path / "metrics.jsonl")[-1]
    assert logged["solved_rate"] == stops.count("solved") / len(stops) < logged["reward"]


@pytest.mark.parametrize(("malformed", "codes"), [(0.25, ["losing_format"]), (0.08, [])])
def test_a_rise_in_malformed_answers_is_trouble_though_every_group_has_an_advantage(
    malformed, codes
):
    start = {"step": 0, "val/malformed_rate": 0.05, "val/truncated_rate": 0}
    step = {"no_advantage_share": 0, "reward": 0, "malformed_rate": malformed, "truncated_rate": 0}
    assert [*TroubleWatch([start, *(step | {"step": i} for i in range(1, 21))]).trouble] == codes


def test_an_edited_input_is_refused(chesslm, finetuned, puzzles, tmp_path):
    edited = shutil.copytree(puzzles, tmp_path / "puzzles")
    shutil.copy(edited / "test.parquet", edited / "train.parquet")
    with pytest.raises(UserError, match=r"train\.parquet has changed"):
        chesslm("rl", init=finetuned, puzzles=edited, **RL, out=tmp_path / "rl")
    assert not (tmp_path / "rl").exists()


@pytest.mark.parametrize(("given", "used"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_openmp_is_told_not_to_spin(given, used):
    environment = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"}
    environment |= {"OMP_DISPLAY_ENV": "true"} | ({"OMP_WAIT_POLICY": given} if given else {})
    command = [sys.executable, "-c", "import chesslm, torch"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert f"OMP_WAIT_POLICY = '{used}'" in done.stderr
