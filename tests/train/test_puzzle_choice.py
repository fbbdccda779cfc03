"""Which puzzles RL draws, and what its rewards may see and return."""

from collections import Counter

import numpy as np
import pytest

from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.train.rl.puzzle_choice import Pool, adaptive
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_jsonl

SMALL = {"prompts": 4, "group_size": 8, "eval_puzzles": 1, "eval_samples": 1, "inspect_every": 1}
FUNCTIONS = """
def longest(pool, count, rng, step):
    plies = [len(pool.record(i)["solution"].split()) for i in range(len(pool))]
    return [plies.index(max(plies))] * count

def too_few(pool, count, rng):
    return [0]

def in_parts(episode, step):
    return {"solved": episode.stop == "solved", "clock": step / 4}
"""


@pytest.fixture
def run(chesslm, answering, puzzles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(FUNCTIONS)
    return lambda **keys: chesslm("rl", init=answering, puzzles=puzzles, **SMALL | keys)


def test_adaptive_favours_what_is_sometimes_solved_and_loses_nothing():
    pool, rng = Pool([None] * 300, 0, {}), np.random.default_rng(0)
    true_rates = np.repeat([0, 0.5, 1], 100)
    for _ in range(100):
        numbers = adaptive(pool, 20, rng)
        assert len(numbers) == 20
        pool.see(numbers, rng.binomial(8, true_rates[numbers]) / 8)
    never, sometimes, always = pool.draws.reshape(3, 100)
    assert sometimes.mean() > 2.5 * max(never.mean(), always.mean())
    assert pool.draws.min() >= 2 and pool.draws.sum() == 2000


def test_adaptive_resumes_and_branches_exactly(run, tmp_path):
    keys = {"sampler": "adaptive", "eval_every": 4, "keep_optimizer": True}
    whole = run(**keys, steps=8, out="whole")
    run(**keys, steps=4, out="halves")
    branch = run(**keys, steps=8, branch="halves", step=4, out="branch")
    resumed = run(**keys, steps=8, out="halves")
    assert whole["weights_sha256"] == resumed["weights_sha256"] == branch["weights_sha256"]
    assert whole["rollouts"] == 8 * 4 * 8
    drawn = Counter(line["id"] for line in read_jsonl(tmp_path / "whole/rollouts.jsonl"))
    assert max(drawn.values()) > 8  # within a first pass, which the uniform sampler never does


def test_filters_and_a_users_sampler_choose_the_puzzles(run, puzzles, tmp_path):
    known = {puzzle.id: puzzle for puzzle in load_puzzles(puzzles, "train")}

    def kinds(**keys):
        run(steps=4, **keys)
        drawn = (
            known[line["id"]] for line in read_jsonl(tmp_path / keys["out"] / "rollouts.jsonl")
        )
        return {(puzzle.source, len(puzzle.solution)) for puzzle in drawn}

    assert len(kinds(out="all")) > 2
    assert kinds(source="mined", max_plies=1, out="some") == {("mined", 1)}
    assert {plies for _, plies in kinds(sampler="own:longest", out="own")} == {3}
    with pytest.raises(UserError, match="min_rating=1 leaves no training puzzle"):
        run(min_rating=1, out="unrated")
    with pytest.raises(UserError, match="must return 4 puzzles' numbers"):
        run(sampler="own:too_few", out="few")


def test_a_reward_sees_the_step_and_its_parts_are_logged(run, tmp_path):
    run(reward="own:in_parts", steps=3, out="parts")
    for line in read_jsonl(tmp_path / "parts/metrics.jsonl")[1:]:
        assert line["reward/clock"] == (line["step"] - 1) / 4
        assert line["reward/solved"] == line["solved_rate"]
        assert line["reward"] == pytest.approx(line["reward/solved"] + line["reward/clock"])
