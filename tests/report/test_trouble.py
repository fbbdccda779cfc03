"""Trouble is judged from a log as it grows. These logs are simulated."""

import json
import logging
import math

import numpy as np
import pytest

from chesslm.report.health import Health
from chesslm.report.plots import Palette
from chesslm.report.study_folders import find_folders
from chesslm.train import divergence
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.utils.errors import Diverged
from tests.report.made_up import Study


def rl_log(rng, solved, illegal, prompts=32):
    """From each step's true rates. Puzzles differ, so a group's rollouts are alike."""

    def measured(rate):
        chances = rng.beta(2 * rate + 1e-9, 2 * (1 - rate), prompts)
        return float(rng.binomial(8, chances).mean() / 8)

    readable = {"malformed_rate": 0, "truncated_rate": 0}
    start = {"pass@1": measured(solved[0]), "illegal_rate": measured(illegal[0])} | readable
    return [{"step": 0} | {f"val/{key}": value for key, value in start.items()}] + [
        {"step": step, "reward": 0, "no_advantage_share": 0.5, **readable}
        | {"solved_rate": measured(rates[0]), "illegal_rate": measured(rates[1])}
        for step, rates in enumerate(zip(solved, illegal, strict=True), 1)
    ]


@pytest.mark.parametrize(
    ("solved", "illegal", "codes"),
    [
        ([0.08] + [0] * 29, [0.6] + [0.98] * 29, ["solving_less", "more_illegal"]),
        ([0.3] * 40 + [0.08] * 20, [0.3] * 60, ["solving_less"]),
        ([0.01] * 50, [0.85] * 30 + [0.98] * 20, ["more_illegal"]),
        ([0.3] * 20 + [0.05] * 20 + [0.3] * 20, [0.3] * 60, []),
    ],
)
def test_a_fall_in_solved_and_a_rise_in_illegal_answers_are_trouble(solved, illegal, codes):
    assert [*TroubleWatch(rl_log(np.random.default_rng(0), solved, illegal)).trouble] == codes


@pytest.mark.parametrize(("validated", "codes"), [(0.4, []), (0.1, ["solving_less"])])
def test_harder_training_puzzles_are_no_trouble_if_validation_holds_up(validated, codes):
    log = rl_log(np.random.default_rng(0), [0.3] * 20 + [0.08] * 20, [0.3] * 40)
    log[-1] = log[0] | log[-1] | {"val/pass@1": validated}
    assert [*TroubleWatch(log).trouble] == codes


@pytest.mark.parametrize(("solved", "illegal"), [(0.02, 0.9), (0.1, 0.5), (0.7, 0.05)])
def test_a_run_that_stands_still_is_seldom_in_trouble(solved, illegal):
    rng = np.random.default_rng(0)
    logs = (rl_log(rng, [solved] * 40, [illegal] * 40) for _ in range(50))
    assert sum(bool(TroubleWatch(log).trouble) for log in logs) <= 1


@pytest.mark.parametrize(
    ("losses", "first_flagged"),
    [
        ([1.0] * 30 + [3.0] * 90, 32),  # by when three steps have raised the mean of ten by 0.6
        ([4.4] + [60.0] * 119, 9),
        ([3.5] * 120, 110),  # it never learns, and its warm-up took 10 steps
        (np.linspace(4.4, 1, 120).tolist(), None),
    ],
)
def test_a_loss_that_diverges_is_flagged_as_it_happens_and_across_a_resume(
    losses, first_flagged, tmp_path, caplog
):
    lines = []
    for steps in (range(5), range(5, 120)):
        take_step = divergence.watched(lambda step: {"loss": losses[step]}, tmp_path, 3.4, 10)
        with caplog.at_level(logging.WARNING):
            lines += map(take_step, steps)
        (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    assert next((i for i, line in enumerate(lines) if "trouble" in line), None) == first_flagged
    assert caplog.text.count("diverged") == (first_flagged is not None)


def test_a_loss_that_is_no_number_is_told_in_words():
    with pytest.raises(Diverged, match="the gradient norm became inf"):
        divergence.require_finite({"loss": 1.0, "grad_norm": math.inf, "lr": 1.0})


def test_health_has_an_unfinished_pretraining_and_a_kl_that_is_seldom_measured(tmp_path):
    study = Study(tmp_path)
    study.add("100k", 1e6, finished=False)
    (tmp_path / "pretrain/0/result.json").unlink()
    losses = [{"step": step, "loss": 1 + 2 * (step > 20)} for step in range(40)]
    steps = [study.step(step, 0.1, False) for step in range(1, 40)]
    steps = [x | {"kl": 0.25 if x["step"] == 1 else None} for x in steps]
    for name, lines in (("pretrain/0", losses), ("rl/0", steps)):
        (tmp_path / name / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    health = Health(find_folders([tmp_path]))
    assert [trouble.code for trouble in health.troubles] == ["diverged"]
    *_, latest = health.section(Palette({"100k-1M": 1}))
    assert dict(zip(latest.columns, latest.rows[0], strict=True))["KL from the start"] == 0.25
