"""The three questions, asked of tables whose truth is planted."""

import numpy as np
import pytest
from scipy import stats

from chesslm.fit import questions, verdict
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import read_runs
from chesslm.utils.errors import UserError
from tests.fit.planted import REFERENCE, World, exact, true_level, write_csv

# What a table says about which runs belong together.
COLUMNS = pytest.mark.parametrize("kept", [(), ("trunk",), ("seed",), ("trunk", "seed")], ids=str)
SEEDS = pytest.mark.parametrize("seeds", [(1, 1, 1), (2, 2, 2), (3, 3, 3)], ids=str)


@pytest.fixture
def data(tmp_path):
    return lambda rows: FitData(read_runs([write_csv(tmp_path / "runs.csv", rows)])[0])


@pytest.fixture
def ask(data):
    return lambda rows: questions.ask(data(rows), margin=0.02)


@pytest.fixture
def fit(chesslm, tmp_path):
    def run(rows, **keys):
        table = write_csv(tmp_path / "runs.csv", rows)
        return chesslm("fit", input=table, out=tmp_path / "fit", **keys)

    return run


def rows_of(seeds, kept=("trunk", "data_order", "seed"), variant=None, gain=0.0, **noise):
    dropped = {"trunk", "data_order", "seed"} - set(kept)
    rng = np.random.default_rng(len(variant or ""))
    rows = World(seeds, flops=(REFERENCE,), **noise).rows(rng)
    for row in rows:
        row["accuracy"] += gain * bool(row["rl_flops"])
        if variant:
            row |= {key: f"{row[key]}-{variant}" for key in ("run", "trunk", "data_order")}
    return [
        {key: row[key] for key in row if key not in dropped} | {"variant": variant} for row in rows
    ]


def with_idle_rl(rows):
    rng, final = np.random.default_rng(1), {row["run"]: row["accuracy"] for row in rows}
    return [row | {"accuracy": final[row["run"]] + rng.normal(0, 0.002)} for row in rows]


@SEEDS
@COLUMNS
def test_when_rl_changes_nothing_loss_says_nothing_about_rl(ask, seeds, kept):
    found = ask(with_idle_rl(rows_of(seeds, kept)))["beyond_sft"]
    assert found["answer"] == "no"
    assert found["mean_gain"]["value"] == pytest.approx(0, abs=0.003)


@SEEDS
@COLUMNS
def test_a_variant_that_gains_ten_points_shows_that_loss_is_not_enough(data, seeds, kept):
    rows = rows_of(seeds, kept) + rows_of(seeds, kept, "muon", gain=0.1)
    found = questions.loss_is_enough(data(rows), margin=0.02)
    assert found["answer"] == "no" and "muon" in found["sentence"]
    assert found["variants"]["muon"] == found["effect"]
    assert found["effect"]["value"] == pytest.approx(0.1, abs=0.015)


def test_the_terminal_says_what_the_verdict_alone_would_hide(fit, capsys):
    rows = with_idle_rl(rows_of((1, 1, 1)) + rows_of((1, 1, 1), variant="muon", gain=0.1))
    result = fit(rows)
    printed = capsys.readouterr().out
    assert "RL played little or no part" in printed and "do not end alike" in printed
    for name, question in result["questions"].items():
        assert f"{question['answer'].upper()} ({name})" in printed
        assert question["sentence"] in printed


def test_a_variant_that_only_lowers_the_loss_ends_alike(data):
    slow = rows_of((3, 3, 3), trunk_noise=0.002)
    fast = rows_of((3, 3, 3), variant="muon", trunk_noise=0.002, budgets=(2e6, 4e6, 8e6, 16e6))
    found = data(slow + [row | {"tokens": row["tokens"] / 2} for row in fast])
    lead = (
        found.final[found.variants == "muon"].mean() - found.final[found.variants != "muon"].mean()
    )
    assert lead > 0.025
    assert questions.loss_is_enough(found, margin=0.02)["answer"] == "yes"
    assert questions.loss_is_enough(found, margin=0.001)["answer"] == "inconclusive"


def test_a_size_that_ends_better_at_equal_loss_is_found_unless_one_order_could_explain_it(data):
    rows = rows_of((2, 2, 2), size_effect=0.1)
    found = questions.loss_is_enough(data(rows), margin=0.02)
    assert found["answer"] == "no"
    assert found["size"]["low"] < 0.1 * np.log10(9) < found["size"]["high"]
    shared = data([row | {"data_order": "one"} for row in rows])
    assert questions.loss_is_enough(shared, margin=0.02)["answer"] == "inconclusive"


def test_variants_that_never_reach_the_same_loss_are_not_compared(data):
    far = rows_of((3,), variant="muon", budgets=(1e9, 2e9))
    found = questions.loss_is_enough(data(rows_of((3,)) + far), margin=0.02)
    assert (found["answer"], found["variants"]) == ("inconclusive", {"muon": None})


def matched(gains, seeds=3, noise=0.002, spread=0.01):
    """One size trained to one loss. Accuracy follows the last digits of that loss."""
    rng, rows = np.random.default_rng(0), []
    for variant, gain in gains.items():
        for seed in range(seeds):
            miss = rng.uniform(-spread, spread)
            run = {"run": f"{variant}-{seed}", "variant": variant, "seed": seed, "params": 1e5}
            run |= {"tokens": 1e6 * (1 + 10 * miss), "val_loss": 1.2 + miss, "target_loss": 1.2}
            final = 0.2 + gain - miss / 5 + rng.normal(0, noise)
            rows += [run | {"rl_flops": c, "accuracy": x} for c, x in ((0, 0.05), (1e12, final))]
    return rows


@pytest.mark.parametrize("dropped", [(), ("target_loss",), ("target_loss", "seed")], ids=str)
@pytest.mark.parametrize("spread", [0, 0.01])
@pytest.mark.parametrize(
    ("gains", "answer"),
    [({"a": 0, "b": 0}, "yes"), ({"a": 0, "b": 0, "c": 0.1, "d": 0}, "no")],
    ids=["alike", "apart"],
)
def test_one_matched_loss_answers_only_whether_loss_is_enough(ask, gains, answer, spread, dropped):
    found = ask([row | dict.fromkeys(dropped) for row in matched(gains, spread=spread)])
    assert [each["answer"] for each in found.values()] == ["inconclusive", "inconclusive", answer]
    assert found["level"]["effect"] is None


def test_two_matched_variants_get_the_paired_t_interval_and_seeds_count_as_repeats(fit):
    rows = matched({"a": 0, "b": 0.01}, seeds=5)
    a, b = np.reshape([row["accuracy"] for row in rows if row["rl_flops"]], (2, 5))
    result = fit(rows)
    effect = result["questions"]["loss_is_enough"]["variants"]["b"]
    expected = stats.ttest_rel(b, a).confidence_interval()
    assert (effect["low"], effect["high"]) == pytest.approx(expected)
    assert result["seeds"]["spread"] == pytest.approx(np.sqrt(np.var([a, b], 1, ddof=1).mean()))


def test_two_variants_near_the_baseline_can_still_be_far_from_each_other(ask):
    found = ask(matched({"a": 0, "b": 0.016, "c": -0.016}, seeds=8))["loss_is_enough"]
    assert found["answer"] == "no" and "c differs from b" in found["sentence"]


def test_variants_at_the_floor_are_not_called_alike(ask):
    found = ask([row | {"fixed_answer": 0.25} for row in matched({"a": 0, "b": 0})])
    assert found["loss_is_enough"]["answer"] == "inconclusive"


def test_perfect_ranks_on_three_trunks_are_no_certainty(data):
    found = data(exact(seeds=(1, 1, 1), budgets=(1e6, 2e6, 4e6)).rows(np.random.default_rng(0)))
    relation = verdict.at_equal(found, found.judged)
    assert relation["spearman"] == pytest.approx(-1)
    # The variance of a rank correlation of n runs by chance is 1/(n - 1), here over 3 trunks.
    assert relation["trend_p"] == pytest.approx(2 * stats.t.sf(np.sqrt(3 * 8), 2))


@pytest.mark.parametrize("column", ["data_order", "seed"])
def test_a_trend_that_one_order_of_data_explains_is_no_yes(ask, column):
    """Accuracy rises with the tokens read, alike in every size."""
    rng = np.random.default_rng(0)
    rows = [
        row | {"accuracy": 0.2 + 0.03 * np.log2(row["tokens"] / 1e6) + rng.normal(0, 0.003)}
        for row in rows_of((1, 1, 1, 1, 1), kept=("trunk",))
    ]
    assert ask([row | {column: row["trunk"]} for row in rows])["level"]["answer"] == "yes"
    assert ask([row | {column: "0"} for row in rows])["level"]["answer"] == "inconclusive"


@pytest.mark.parametrize(
    ("column", "name", "score"),
    [
        ("coverage", "sft_coverage", lambda skill: 2 * skill),
        ("solution_logprob", "sft_solution_logprob", np.log),
        ("legal_rate", "legal_rate", lambda skill: 0.3 + skill),
        ("probe_accuracy", "probe_accuracy", lambda skill: 0.4 + skill),
    ],
)
def test_a_score_before_rl_that_explains_the_gain_leaves_loss_nothing(
    fit, ask, column, name, score
):
    rng, plain, scored = np.random.default_rng(0), [], []
    for row in rows_of((2, 2, 2, 2))[1::2]:
        skill = 0.1 + true_level(row["val_loss"]) + rng.normal(0, 0.015)
        sft = row | {"rl_flops": 0, "accuracy": rng.uniform(0.04, 0.06)}
        final = row | {"accuracy": skill + rng.normal(0, 0.001)}
        plain += [sft, final]
        scored += [sft | {column: score(skill)}, final]
    # A score that only some runs have cannot compete. That stops a `yes`, unless it is a probe's.
    partly = ask(scored[:4] + plain[4:])["beyond_sft"]["answer"]
    assert partly == ("yes" if column == "probe_accuracy" else "inconclusive")
    result = fit(scored)
    assert result["questions"]["beyond_sft"]["answer"] == "no"
    assert result["rivals"][name]["rmse"]["run"] < result["rivals"]["loss"]["rmse"]["run"]


def test_runs_in_trouble_and_mixed_code_are_labelled_and_named(fit):
    rows = [row | {"code": "aaa"} for row in matched({"a": 0, "b": 0}, seeds=5)]
    assert fit(rows)["labels"] == []
    rows[-1] |= {"accuracy": 0, "trouble": "no_signal,lost_format", "code": "aaa,bbb"}
    result = fit(rows)
    assert result["labels"] == ["runs in trouble", "mixed code versions"]
    assert result["runs"][-1]["trouble"] == ["no_signal", "lost_format"]
    assert result["questions"]["loss_is_enough"]["answer"] == "inconclusive"
    notes = " ".join(result["notes"])
    assert "b-4 (no reward signal" in notes and "bbb worked on b-4." in notes
    assert "yes (loss_is_enough)" in notes  # without that run


def test_the_margin_decides_and_is_a_share(fit):
    rows = matched({"a": 0, "b": 0.04})
    answers = [fit(rows, margin=m)["questions"]["loss_is_enough"]["answer"] for m in (0.01, 0.08)]
    assert answers == ["no", "yes"]
    with pytest.raises(UserError, match=r"2 percentage points as 0\.02"):
        fit(rows, margin=2)
