import numpy as np
import pytest

from chesslm.model.sizes import SIZES
from chesslm.utils.errors import UserError
from tests.fit.planted import REFERENCE, World, exact, true_level, true_loss, write_csv

WORLD = exact(seeds=(1, 1, 1, 1), budgets=(1e6, 3e6, 1e7, 3e7))


def fit_of(chesslm, folder, world, **columns):
    rows = [
        row | {k: f(row) for k, f in columns.items()}
        for row in world.rows(np.random.default_rng(0))
    ]
    chesslm("fit", input=write_csv(folder / "runs.csv", rows), out=folder / "fit")
    return folder / "fit"


@pytest.fixture(scope="module")
def fit(chesslm, tmp_path_factory):
    return fit_of(chesslm, tmp_path_factory.mktemp("plan"), WORLD)


def test_the_plan_is_the_true_laws_optimum(chesslm, fit, tmp_path):
    params, tokens, rl_flops, accuracy = WORLD.best_split(1e14)
    result = chesslm("plan", input=fit, flops=1e14, out=tmp_path)
    found = [result[key] for key in ("params", "tokens", "rl_share", "accuracy")]
    assert found == pytest.approx([params, tokens, rl_flops / 1e14, accuracy], rel=0.02)
    assert not any("outside" in warning for warning in result["warnings"])
    assert all(result["intervals"].values())


def test_the_plan_rests_on_equal_rollouts_when_the_verdict_does(chesslm, tmp_path):
    """Every run gets the same rollouts, which cost in proportion to its size."""
    fit = fit_of(
        chesslm,
        tmp_path,
        WORLD,
        rollouts=lambda row: row["rl_flops"] / 1e10,
        rl_flops=lambda row: row["rl_flops"] * row["params"] / 1e5,
    )
    result = chesslm("plan", input=fit, model=27e5, tokens=1e7, out=tmp_path / "plan")
    assert result["judged_at_equal"] == "rollouts"
    assert result["rl_flops"] == pytest.approx(27 * REFERENCE)
    assert result["accuracy"] == pytest.approx(true_level(true_loss(27e5, 1e7)), abs=1e-3)
    assert not any("extrapolated" in warning for warning in result["warnings"])


def test_a_budget_beyond_the_data_is_warned_of(chesslm, fit, tmp_path, capsys):
    result = chesslm("plan", input=fit, flops=1e22, out=tmp_path)
    assert "outside the data" in capsys.readouterr().out
    assert 0 <= result["accuracy"] <= 1


@pytest.mark.parametrize(
    "fixed", [{}, {"model": "1m"}, {"tokens": 5e6}, {"model": 4e5, "tokens": 5e6}]
)
def test_the_budget_is_spent_exactly_with_sft_counted(chesslm, tmp_path, fixed):
    world = exact(seeds=(1, 1), budgets=(1e6, 2e6, 4e6))
    fit = fit_of(chesslm, tmp_path, world, sft_flops=lambda row: 2e7 * row["params"])
    result = chesslm("plan", input=fit, flops=1e14, out=tmp_path / "plan", **fixed)
    training = result["params"] * (6 * result["tokens"] + 2e7)
    assert training + result["rl_share"] * 1e14 == pytest.approx(1e14, rel=1e-4)
    sizes = {"1m": SIZES["1m"].params, 4e5: 4e5, None: result["params"]}
    assert result["params"] == sizes[fixed.get("model")]
    assert result["tokens"] == fixed.get("tokens", result["tokens"])
    assert "There are too few pretraining runs for intervals." in result["warnings"]


def test_a_prediction_cannot_be_rewritten_from_newer_data(chesslm, fit, tmp_path):
    keys = {"model": "1m", "tokens": 8e6, "out": tmp_path / "plan"}
    chesslm("plan", input=fit, **keys)
    with pytest.raises(UserError, match="input: its contents differ"):
        chesslm("plan", input=fit_of(chesslm, tmp_path, World(seeds=(1, 1))), **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "1m"}, "needs flops="),
        ({"flops": 1e14, "model": "7x"}, "one of 100k"),
        ({"flops": 1e12, "model": "1m", "tokens": 1e9}, "nothing for RL"),
        ({"flops": 1}, "too small"),
    ],
)
def test_impossible_questions_are_refused(chesslm, fit, tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        chesslm("plan", input=fit, out=tmp_path, **keys)


def test_one_size_is_too_little_to_plan_from(chesslm, tmp_path):
    fit = fit_of(chesslm, tmp_path, World(seeds=(1,)))
    with pytest.raises(UserError, match="too small to plan"):
        chesslm("plan", input=fit, flops=1e14, out=tmp_path / "plan")


def test_a_plan_does_not_outlive_its_fits_choice_of_compute(chesslm, tmp_path):
    fit = fit_of(chesslm, tmp_path, WORLD)
    chesslm("plan", input=fit, flops=1e14, out=tmp_path / "plan")
    chesslm("fit", input=tmp_path / "runs.csv", reference_flops=REFERENCE / 2, out=fit)
    with pytest.raises(UserError, match="other settings"):
        chesslm("plan", input=fit, flops=1e14, out=tmp_path / "plan")


def test_a_sizes_name_is_refused_for_runs_with_a_larger_vocabulary(chesslm, tmp_path):
    def name(row):
        return "100k" if row["params"] > 2 * SIZES["100k"].params else "other"

    fit = fit_of(chesslm, tmp_path, WORLD, model=name)
    with pytest.raises(UserError, match="count of parameters"):
        chesslm("plan", input=fit, model="1m", tokens=1e7, out=tmp_path / "plan")
