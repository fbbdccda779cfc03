"""An arm that changes pretraining as well as RL shares no model with the main runs."""

import numpy as np
import pytest
from scipy import stats

from chesslm.fit.arms import caveats, paired_difference
from chesslm.fit.inputs import read_runs
from tests.fit.planted import REFERENCE, World, write_csv


@pytest.fixture
def arms(tmp_path):
    def read(main, other):
        runs, _ = read_runs([write_csv(tmp_path / "runs.csv", main + other)])
        return [run for run in runs if run.arm != "main"], [r for r in runs if r.arm == "main"]

    return read


def rows_of(draw, variant="", arm="main", gain=0.0):
    """Four seeds of one size at two budgets, named as a study would name them."""
    rows = World((4,), (1e6, 2e6), flops=(REFERENCE,)).rows(np.random.default_rng(draw))
    return [
        row
        | {key: f"{row[key]}+{variant}" for key in ("run", "trunk", "data_order")}
        | {"variant": variant, "arm": arm, "model": "100k", "accuracy": row["accuracy"] + gain}
        for row in rows
        if row["rl_flops"]
    ]


def by_seed(rows):
    return np.reshape([row["accuracy"] for row in rows], (4, -1)).mean(axis=1)


@pytest.mark.parametrize(
    "change",
    [lambda row: {}, lambda row: {"params": 1.3e5}, lambda row: {"tokens": row["tokens"] + 4096}],
    ids=["same shape", "another shape", "another batch"],
)
def test_it_is_paired_by_size_budget_and_seed(arms, change):
    main, both = rows_of(0), rows_of(1, "both", "both", gain=0.1)
    decoy = rows_of(2, "adamw", gain=0.3)
    found = paired_difference(*arms(main + decoy, [row | change(row) for row in both]))
    assert (found["pairs"], found["trunks"], found["paired_by"]) == (8, 4, "design")
    expected = stats.ttest_rel(by_seed(both), by_seed(main)).confidence_interval()
    assert (found["difference"]["low"], found["difference"]["high"]) == pytest.approx(expected)


def test_it_is_paired_by_target_loss_and_by_the_point_of_a_sweep(arms):
    def to_a_target(rows, speed):
        return [
            row | {"target_loss": 2e6 / row["tokens"], "tokens": row["tokens"] / speed}
            for row in rows
        ]

    main = rows_of(0, "usual") + rows_of(1, "lr=1", gain=0.3)
    both = rows_of(2, "both", "both") + rows_of(3, "both+lr=1", "both", gain=0.3)
    found = paired_difference(*arms(to_a_target(main, 1), to_a_target(both, 2)))
    assert found["pairs"] == 16
    assert found["difference"]["value"] == pytest.approx(
        by_seed(both).mean() - by_seed(main).mean()
    )


def test_pairs_that_share_a_main_run_are_not_independent(arms):
    main, both = rows_of(0)[:2], rows_of(1, "both", "both")
    found = paired_difference(*arms(*([row | {"seed": ""} for row in x] for x in (main, both))))
    assert (found["pairs"], found["trunks"], found["difference"]["low"]) == (8, 1, None)


def test_an_arm_without_partners_or_with_more_compute_is_noted(arms):
    main, both = rows_of(0), rows_of(1, "both", "both")
    assert not list(caveats(*arms(main, both)))
    (note,) = caveats(*arms(main, [row | {"tokens": 5 * row["tokens"]} for row in both]))
    assert "not compared" in note
    (note,) = caveats(*arms(main, [row | {"rl_flops": 3 * REFERENCE} for row in both]))
    assert "3 times as many RL FLOPs" in note
