"""An answer is given only where its stated conditions hold."""

import itertools

import numpy as np
import pytest

from chesslm.fit.fit import analyse
from chesslm.fit.inputs import read_runs
from chesslm.utils.errors import UserError
from tests.fit.planted import REFERENCE, World, true_loss, write_csv

SIZES, BUDGETS = (1e5, 2e5, 4e5, 8e5), (1e6, 3e6, 9e6)


@pytest.fixture
def fit(tmp_path):
    def run(*tables, reference_flops=None):
        paths = [write_csv(tmp_path / f"{i}.csv", rows) for i, rows in enumerate(tables)]
        return analyse(*read_runs(paths), None, reference_flops)

    return run


def answers(result):
    return [question["answer"] for question in result["questions"].values()]


def rows_of(seeds=(1, 1, 1, 1), draw=0, **keys):
    world = World(seeds, **{"budgets": BUDGETS, "flops": (REFERENCE,)} | keys)
    return world.rows(np.random.default_rng(draw))


def renamed(rows, suffix, keys=("run", "trunk", "data_order", "seed")):
    return [row | {key: f"{row[key]}{suffix}" for key in keys} for row in rows]


def by_compute_alone(checkpoints, accuracy):
    """Every run follows one curve of RL compute. `checkpoints` gets its pretraining FLOPs."""
    rng, rows = np.random.default_rng(0), []
    for params, tokens in itertools.product(SIZES, BUDGETS):
        run = {"run": f"{params}-{tokens}", "trunk": params, "params": params, "tokens": tokens}
        run["val_loss"] = true_loss(params, tokens)
        rows.append(run | {"rl_flops": 0, "accuracy": 0.05 + rng.normal(0, 0.001)})
        for flops in checkpoints(6 * params * tokens):
            score = accuracy(np.log10(flops / 1e9)) + rng.normal(0, 0.001)
            rows.append(run | {"rl_flops": flops, "accuracy": score})
    return rows


@pytest.mark.parametrize(
    "checkpoints",
    [
        lambda spent: [spent],
        lambda spent: [spent / 2, spent],
        lambda spent: np.geomspace(1e9, spent, 8),
    ],
    ids=["one checkpoint", "ranges that do not meet", "ranges of different lengths"],
)
def test_more_rl_does_not_pass_for_less_loss(fit, checkpoints):
    result = fit(by_compute_alone(checkpoints, lambda x: 0.06 + 0.005 * x**3))
    assert result["verdict"] == "inconclusive" and answers(result) == ["inconclusive"] * 3
    for question in result["questions"].values():
        assert "compute is not equal" in question["sentence"] and question["effect"] is None


def test_straight_curves_are_compared_over_ranges_of_different_lengths(fit):
    rows = by_compute_alone(lambda spent: np.geomspace(1e9, spent, 8), lambda x: 0.1 + 0.05 * x)
    assert answers(fit(rows))[:2] == ["no", "no"]


def test_equal_rollouts_are_enough_unless_flops_are_asked_for(fit):
    rows = [
        row | {"rollouts": row["rl_flops"] / 1e10, "rl_flops": row["rl_flops"] * row["params"]}
        for row in rows_of((3, 1), flops=(REFERENCE / 2, REFERENCE))
    ]
    result = fit(rows)
    assert (result["verdict"], result["judged_at_equal"]) == ("predicts", "rollouts")
    assert result["equal_flops"]["verdict"] == "inconclusive"
    assert answers(fit(rows, reference_flops=1e5 * REFERENCE)) == ["inconclusive"] * 3


@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize("keys", [("run",), ("seed",), ("run", "trunk", "data_order", "seed")])
def test_a_copied_table_changes_no_number(fit, keys, decimals):
    rows = [row | {"val_loss": round(row["val_loss"], decimals)} for row in rows_of((1, 1))]
    once, thrice = fit(rows), fit(rows + renamed(rows, "b", keys) + renamed(rows, "c", keys))
    for key in ("verdict", "questions", "trunks", "coefficients", "final", "seeds"):
        assert thrice[key] == once[key]
    assert "copies" in thrice["notes"][0]


def rescored(rows):
    """As from the same pretrained models, by another run of RL."""
    rng = np.random.default_rng(1)
    return [row | {"accuracy": row["accuracy"] + rng.uniform(0, 0.002)} for row in rows]


def test_two_missed_targets_are_one_budget(fit):
    rows = rows_of((1, 1, 1, 1, 1), budgets=(3e6,), trunk_noise=0.001)
    rows = [row | {"target_loss": 0.6, "val_loss": round(row["val_loss"], 2)} for row in rows]
    again = [row | {"target_loss": 0.5} for row in rescored(renamed(rows, "b", ["run"]))]
    result = fit(rows + again)
    assert answers(result)[:2] == ["inconclusive"] * 2 and "5 pairs" in result["sentence"]


@pytest.mark.parametrize("known_by", ["loss", "weights"])
def test_one_model_under_other_names_is_one_trunk(fit, known_by):
    rows = rows_of((1, 1))
    if known_by == "weights":
        rows = [
            row | {"weights": row["run"], "val_loss": round(row["val_loss"], 2)} for row in rows
        ]
    result = fit(rows + rescored(renamed(rows, "b")))
    assert (result["trunks"], len(result["runs"]), result["verdict"]) == (2, 12, "inconclusive")


def test_seeds_whose_rounded_losses_tie_stay_apart(fit):
    rows = [row | {"val_loss": round(row["val_loss"], 2)} for row in rows_of((3, 3), loss_noise=0)]
    assert fit(rows)["trunks"] == 6


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"test_set": "a"}, {"test_set": "b"}),
        ({"split": "val"}, {"split": "test"}),
        ({"chance": 0.02, "test_set": "a"}, {"chance": 0.03}),
    ],
    ids=["test_set", "split", "chance"],
)
def test_scores_on_different_puzzles_are_refused(fit, first, second):
    a, b = ([row | keys for row in rows_of((1,))] for keys in (first, second))
    for tables in ([a, b], [a + renamed(b, "b")]):
        with pytest.raises(UserError, match="Accuracies compare only on one"):
            fit(*tables)


def test_inputs_that_name_no_test_set_are_compared_with_a_caveat(fit):
    rows = rows_of((1,))
    named = [row | {"test_set": "007"} for row in rows]
    assert "No `test_set`" in fit(named, rows)["notes"][-1]
    assert "test_set" not in " ".join(fit(named, named)["notes"])


def test_a_fits_own_table_keeps_the_test_set_and_the_weights(chesslm, tmp_path):
    rows = [row | {"test_set": "007", "weights": "1e5"} for row in rows_of((1,), budgets=(1e6,))]
    chesslm("fit", input=write_csv(tmp_path / "runs.csv", rows), out=tmp_path / "fit")
    (run,), _ = read_runs([tmp_path / "fit"])
    assert (run.last.test_set, run.last.weights) == ("007", "1e5")


def test_a_score_that_could_not_compete_bars_a_yes(fit):
    rng = np.random.default_rng(0)
    rows = [
        row if row["rl_flops"] else row | {"accuracy": rng.uniform(0.01, 0.02)}
        for row in rows_of((2, 2, 2, 2))
    ]
    assert answers(fit(rows))[1] == "yes"
    gappy = rows[:2] + [row | {"coverage": rng.uniform()} for row in rows[2:]]
    found = fit(gappy)["questions"]["beyond_sft"]
    assert found["answer"] == "inconclusive" and "pass@k at large k" in found["sentence"]


def test_a_size_whose_losses_meet_no_others_is_not_called_alike(fit):
    rows = rows_of(
        (3, 3, 3), level=lambda loss: 0.3, trunk_noise=0.001, run_noise=0.001, tilt_noise=0
    )
    assert answers(fit(rows))[2] == "yes"
    apart = [row | {"val_loss": row["val_loss"] - 0.7 * (row["params"] > 8e5)} for row in rows]
    found = fit(apart)["questions"]["loss_is_enough"]
    assert (found["answer"], found["size"]) == ("inconclusive", None)


def test_a_yes_that_only_the_runs_in_trouble_give_is_withdrawn(fit):
    rows = rows_of((2, 2, 2, 2), level=lambda loss: 0.3, budgets=(1e6, 2e6, 4e6, 8e6))
    rows = [row | {"accuracy": 0.02} if row["tokens"] < 3e6 else row for row in rows]
    assert fit(rows)["verdict"] == "predicts"
    result = fit([row | {"trouble": "diverged" * (row["tokens"] < 3e6)} for row in rows])
    assert result["verdict"] == result["equal_flops"]["verdict"] == "inconclusive"
    assert answers(result)[0] == "inconclusive" and "runs in trouble" in result["sentence"]
