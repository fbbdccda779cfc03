import itertools

import chess
import numpy as np
import pytest
from scipy import stats

from chesslm.eval.intervals import wilson as interval
from chesslm.eval.scores import pass_at_k, summarise
from chesslm.utils.files import read_json, read_jsonl


@pytest.mark.parametrize("k", [1, 3, 6])
def test_pass_at_k_is_the_share_of_subsets_with_a_right_answer(k):
    subsets = list(itertools.combinations(range(6), k))
    expected = [np.mean([min(subset) < correct for subset in subsets]) for correct in range(7)]
    np.testing.assert_allclose(pass_at_k(6, np.arange(7), k), expected, atol=1e-12)


@pytest.mark.parametrize("solved", [0, 40, 1000])
def test_interval_on_coin_flips_is_wilsons(solved):
    scores = (np.arange(1000) < solved).astype(float)
    wilson = stats.binomtest(solved, 1000).proportion_ci(method="wilson")
    assert interval(scores, list(map(str, range(1000)))) == pytest.approx(wilson, abs=1e-4)


def test_intervals_cover_when_puzzles_of_a_game_are_alike():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        scores = rng.binomial(8, rng.beta(0.3, 1.7, size=100).repeat(3)) / 8
        low, high = interval(scores, np.arange(100).repeat(3))
        covered.append(low <= 0.15 <= high)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_summary_of_a_known_table():
    def line(source, theme, stops):
        labels = {"source": [source], "theme": theme}
        return {"cluster": str(stops), "labels": labels, "stops": stops, "baselines": {"luck": 0.5}}

    summary = summarise(
        [
            line("mined", ["fork", "pin"], {"solved": 3, "illegal": 1}),
            line("mined", ["pin"], {"wrong": 2, "malformed": 1, "truncated": 1}),
            line("lichess", ["pin"], {"illegal": 4}),
        ]
    )
    assert (summary["pass@1"], summary["pass@4"]) == pytest.approx((3 / 12, 1 / 3))
    assert (summary["illegal_rate"], summary["malformed_rate"]) == (5 / 12, 1 / 12)
    assert summary["accuracy_among_legal"] == 3 / 5
    mined, real = summary["by_source"]["mined"], summary["by_source"]["lichess"]
    assert mined["by_theme"]["fork"]["pass@1"] == 0.75 and mined["pass@1"] == 3 / 8
    assert real["pass@1"] == 0 and real["accuracy_among_legal"] is None


def test_eval_scores_the_split_whatever_the_batching(chesslm, finetuned, puzzles, tmp_path):
    keys = {"init": finetuned, "puzzles": puzzles, "split": "train", "samples": 4}
    result = chesslm("eval", **keys, out=tmp_path / "all")
    lines = read_jsonl(tmp_path / "all" / "scores.jsonl")
    assert len(lines) == result["puzzles"] == read_json(puzzles / "result.json")["train"]
    solved = sum(line["stops"].get("solved", 0) for line in lines)
    assert result["pass@1"] == pytest.approx(solved / (4 * len(lines))) and solved > 0
    assert result["weights_sha256"] == read_json(finetuned / "result.json")["weights_sha256"]

    chesslm("eval", limit=10, cache_tokens=600, **keys, out=tmp_path / "some")
    some = read_jsonl(tmp_path / "some" / "scores.jsonl")
    logprobs = {line["id"]: line.pop("solution_logprob") for line in lines}
    for line in some:
        assert line.pop("solution_logprob") == pytest.approx(logprobs[line["id"]], abs=1e-4)
    assert len(some) == 20 and all(line in lines for line in some)


def test_a_base_model_is_scored_without_the_new_tokens(chesslm, pretrained, puzzles, tmp_path):
    result = chesslm("eval", init=pretrained, puzzles=puzzles, samples=8, out=tmp_path)
    assert result["split"] == "val" and result["truncated_rate"] == 0
    assert 0 < result["illegal_rate"] < 1 - result["malformed_rate"]


def test_each_checkpoint_is_scored_with_its_own_weights(chesslm, finetuned, puzzles, tmp_path):
    keys = {"steps": 2, "prompts": 32, "lr": 0.01, "eval_puzzles": 1, "max_new_tokens": 16}
    chesslm("rl", init=finetuned, puzzles=puzzles, **keys, out=tmp_path / "rl")
    keys = {"puzzles": puzzles, "samples": 2, "max_new_tokens": 16}
    chesslm("eval", init=tmp_path / "rl", step="all", **keys, out=tmp_path / "all")
    chesslm("eval", init=finetuned, **keys, out=tmp_path / "sft")
    lines, expected = (read_jsonl(tmp_path / name / "scores.jsonl") for name in ("all", "sft"))
    first, last = ([x["first_response"] for x in lines if x["step"] == step] for step in (0, 2))
    assert first == [line["first_response"] for line in expected] != last


def test_puzzles_of_one_game_are_one_cluster(chesslm, finetuned, tmp_path):
    rows, board = ["PuzzleId,FEN,Moves,GameId,PGN"], chess.Board()
    game = ["e2e4", "e7e5", "g1f3", "b8c6", "f1b5", "a7a6"]
    for ply, name in enumerate(["aaaaaaaa", "aaaaaaaa", "bbbbbbbb"], 1):
        board.push_uci(game[ply - 1])
        rows.append(f"{ply},{board.fen()},{' '.join(game[ply : ply + 2])},{name},{' '.join(game)}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    chesslm("puzzles", test=tmp_path / "table.csv", out=tmp_path / "puzzles")
    chesslm("eval", init=finetuned, puzzles=tmp_path / "puzzles", split="test", out=tmp_path / "e")
    cluster = {line["id"]: line["cluster"] for line in read_jsonl(tmp_path / "e/scores.jsonl")}
    assert cluster["1"] == cluster["2"] != cluster["3"]


def test_at_temperature_zero_all_samples_are_one(chesslm, finetuned, puzzles, tmp_path):
    chesslm("eval", init=finetuned, puzzles=puzzles, temperature=0, out=tmp_path)
    assert {len(line["stops"]) for line in read_jsonl(tmp_path / "scores.jsonl")} == {1}


def test_two_models_are_compared_puzzle_by_puzzle(chesslm, finetuned, answering, puzzles, tmp_path):
    keys = {"puzzles": puzzles, "split": "train", "limit": 12, "samples": 8}
    both = chesslm("eval", init=f"[{finetuned},{answering}]", **keys, out=tmp_path / "both")
    second = chesslm("eval", init=answering, **keys, out=tmp_path / "second")
    assert second["pass@1"] != both["pass@1"]
    for source, part in both["compared"][0]["by_source"].items():
        first, alone = (result["by_source"][source]["pass@1"] for result in (both, second))
        assert (part["pass@1"], part["lead"]) == pytest.approx((alone, alone - first))
