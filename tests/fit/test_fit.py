import numpy as np
import pytest
from scipy import stats

from chesslm.utils.errors import UserError
from tests.fit.planted import REFERENCE, World, exact, true_level, true_slope, write_csv

HEADER = "run,params,tokens,val_loss,rl_flops,accuracy\n"


@pytest.fixture
def fit(chesslm, tmp_path):
    def run(rows, **keys):
        return chesslm(
            "fit", input=write_csv(tmp_path / "runs.csv", rows), out=tmp_path / "fit", **keys
        )

    return run


def rows_of(world):
    return world.rows(np.random.default_rng(0))


def finals(rows):
    return list({row["run"]: row for row in rows}.values())


def test_a_noiseless_law_comes_back(fit, capsys):
    result = fit(rows_of(exact(seeds=(1, 1, 1, 1))))
    level, slope, loss = result["coefficients"].values()
    assert [level["offset"], level["scale"], level["decay"]["value"]] == pytest.approx(
        [0.03, 2, 2.2], rel=0.01
    )
    assert [each["value"] for each in slope.values()] == pytest.approx([-0.12, 0.02, 0.005])
    assert [loss[key]["value"] for key in ("E", "alpha", "beta")] == pytest.approx(
        [0.5, 0.35, 0.5], rel=0.01
    )
    assert result["verdict"] == "predicts" and result["spearman"] == pytest.approx(-1)
    assert all(errors["measured_loss"] < 1e-3 for errors in result["held_out"].values())
    assert list(result["held_out"]) == ["run", "trunk", "size", "largest_size"]
    assert result["sentence"] in capsys.readouterr().out


def test_held_out_error_matches_a_plain_calculation_that_drops_all_seeds_at_once(fit):
    rows = rows_of(World(seeds=(2, 2), budgets=(1e6, 2e6, 4e6)))
    runs, misses, level_misses = finals(rows), [], []
    curves = [[r for r in rows if r["run"] == run["run"] and r["rl_flops"]] for run in runs]
    decades = np.log10(np.array(World.flops) / REFERENCE)
    observed = np.array([[row["accuracy"] for row in curve] for curve in curves])
    slope, level = np.polyfit(decades, observed.T, 1)
    loss = np.array([run["val_loss"] for run in runs])
    design = np.log10([[10, run["tokens"], run["params"]] for run in runs])
    for i in range(len(runs)):
        kept = (design != design[i]).any(axis=1)
        f = np.polyval(np.polyfit(loss[kept], level[kept], 1), loss[i])
        g = design[i] @ np.linalg.lstsq(design[kept], slope[kept])[0]
        misses += list(f + g * decades - observed[i])
        level_misses.append([f - level[i], level[kept].mean() - level[i]])
    result = fit(rows)
    assert result["held_out_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(misses))))
    errors = [result["rivals"][name]["rmse"]["run"] for name in ("loss", "mean")]
    assert errors == pytest.approx(np.sqrt(np.mean(np.square(level_misses), axis=0)))
    assert result["spearman"] == pytest.approx(stats.spearmanr(loss, observed[:, -1]).statistic)
    predicted = [run["held_out_accuracy"] for run in result["runs"]]
    assert predicted == pytest.approx(observed[:, -1] + misses[3::4])
    pairs = level.reshape(2, 2, 3)  # size, seed, budget
    assert result["seeds"]["spread"] == pytest.approx(np.sqrt(pairs.var(axis=1, ddof=1).mean()))


def test_another_way_to_pretrain_is_not_taken_for_noise_between_seeds(fit):
    rows = rows_of(World(seeds=(2, 2), budgets=(1e6, 2e6, 4e6)))
    spread = fit([row | {"variant": ""} for row in rows])["seeds"]["spread"]
    better = [
        row | {"run": f"{row['run']}+", "variant": "deeper", "accuracy": row["accuracy"] + 0.2}
        for row in rows
    ]
    both = fit([row | {"variant": ""} for row in rows] + better)
    assert both["seeds"]["spread"] == pytest.approx(spread)


def test_equal_flops_and_equal_rollouts_differ_and_extrapolation_is_flagged(fit):
    rows = [
        row
        | {"rollouts": row["rl_flops"] / 1e10, "rl_flops": row["rl_flops"] * row["params"] / 1e5}
        for row in rows_of(exact(seeds=(1, 1, 1)))
    ]
    result = fit(rows, reference_flops=REFERENCE)
    for run, at_rollouts in zip(result["runs"], result["equal_rollouts"]["values"], strict=True):
        lag = true_slope(run["params"], run["tokens"]) * np.log10(run["params"] / 1e5)
        assert at_rollouts == pytest.approx(true_level(run["val_loss"]))
        assert run["level"] == pytest.approx(at_rollouts - lag)
        assert run["level_is_extrapolated"] == (run["params"] == 9e5)
    assert any("4 of 12 runs" in note for note in result["notes"])
    assert (result["judged_at_equal"], fit(rows)["judged_at_equal"]) == ("FLOPs", "rollouts")
    within = fit([row for row in rows if row["params"] < 9e5])
    assert within["judged_at_equal"] == "FLOPs"
    assert within["reference_flops"] == pytest.approx(REFERENCE)
    assert not any(run["level_is_extrapolated"] for run in within["runs"])


@pytest.mark.parametrize(
    ("world", "change", "reason"),
    [
        (World(seeds=(1, 1), budgets=(1e6, 2e6, 4e6)), {}, "too few"),
        (World(seeds=(4,)), {}, "too few"),
        (World(seeds=(1,), budgets=(1e6,), flops=(1e14,)), {}, "too few"),
        (World(), {"accuracy": 0.0}, "floor"),
        (World(), {"chance": 0.3, "fixed_answer": 0.0}, "beat guessing (30.0%)"),
        (World(), {"chance": 0.01, "fixed_answer": 0.3}, "best fixed answer (30.0%)"),
        (World(), {"accuracy": 1.0}, "nearly every"),
        (World(), {"val_loss": 1.0}, "same loss"),
    ],
)
def test_data_that_cannot_answer_is_inconclusive(fit, world, change, reason):
    result = fit([row | change for row in rows_of(world)])
    assert result["verdict"] == "inconclusive"
    assert result["questions"]["level"]["answer"] == "inconclusive"
    assert reason in result["sentence"] and result["next_step"]


def test_two_trunks_get_no_intervals(fit):
    result = fit(rows_of(World(seeds=(1, 1))))
    assert result["final"]["curve"]["low"] is None
    assert result["coefficients"]["level"]["gradient"]["low"] is None
    assert "no intervals" in result["notes"][0]


def test_constant_accuracy_is_not_predicted(fit):
    result = fit([row | {"accuracy": 0.3} for row in rows_of(World())])
    assert (result["verdict"], result["spearman"]) == ("does_not_predict", None)


def test_arms_and_probes_leave_the_fit_alone(fit):
    rows = rows_of(World(seeds=(1, 1, 1)))
    alone = fit(rows)
    arm = [row | {"arm": "kl", "accuracy": row["accuracy"] + 0.2} for row in rows]
    probe = exact().trunk(np.random.default_rng(0), 3e5, 7, [3e6])
    strays = [row | {"run": "stray", "val_set": "other"} for row in probe]
    result = fit(rows + arm + [row | {"probe": True} for row in probe + strays])
    for key in ("spearman", "held_out_rmse", "coefficients", "rivals"):
        assert result[key] == alone[key]
    paired = result["other_arms"]["kl"]
    assert paired["pairs"] == 12 and paired["difference"]["value"] == pytest.approx(0.2)
    scored, stray = result["probes"]
    assert scored["predicted"]["value"] == pytest.approx(scored["accuracy"], abs=0.015)
    assert stray["predicted"] is None
    assert fit(rows + arm, arm="kl")["other_arms"]["main"]["difference"]["value"] < 0


@pytest.mark.parametrize(("factor", "is_noted"), [(1, False), (3, True)])
def test_an_arm_that_sampled_more_is_noted(fit, factor, is_noted):
    rows = [row | {"rollouts": round(row["rl_flops"] / 1e6)} for row in rows_of(exact())]
    arm = [row | {"arm": "dapo", "rollouts": factor * row["rollouts"]} for row in rows]
    notes = " ".join(fit(rows + arm)["notes"])
    assert ("times as many rollouts as main" in notes) == is_noted


def test_a_fit_of_a_fit_still_names_its_unfinished_runs(fit, chesslm, tmp_path):
    rows = rows_of(exact())
    first = fit([*rows, rows[0] | {"run": "late", "rl_flops": 0}])
    again = chesslm("fit", input=tmp_path / "fit", out=tmp_path / "again")
    assert (again["missing_runs"], again["labels"]) == (["late"], first["labels"])


def test_a_table_of_losses_alone_gives_their_law(fit, chesslm, tmp_path, capsys):
    rows = [
        {"run": f"{n}-{t}", "params": n, "tokens": t, "val_loss": 2 + 50 / n**0.3 + 90 / t**0.25}
        for n in (1e6, 5e6, 2e7)
        for t in (1e7, 1e8, 1e9)
    ]
    result = fit(rows)
    law = result["coefficients"]["loss"]
    found = [law[key]["value"] for key in ("E", "alpha", "beta")]
    assert found == pytest.approx([2, 0.3, 0.25], rel=1e-3)
    assert "alpha 0.300" in capsys.readouterr().out
    assert (result["verdict"], result["missing_runs"]) == ("inconclusive", [])
    assert chesslm("fit", input=tmp_path / "fit", out=tmp_path / "again") == result
    with pytest.raises(UserError, match="only losses"):
        chesslm("fit", input=f"[{tmp_path}/fit,{tmp_path}/runs.csv]", out=tmp_path / "both")


@pytest.mark.parametrize("missing", ["NA", "NaN", "#N/A"])
def test_a_missing_value_is_no_trouble_and_no_score(fit, missing):
    rows = rows_of(World(seeds=(1, 1), budgets=(1e6, 2e6)))
    optional = dict.fromkeys(("trouble", "variant", "coverage", "synthetic"), missing)
    assert fit([row | optional for row in rows]) == fit(rows)


def test_a_spreadsheets_csv_in_any_row_order_gives_the_same_fit(fit, chesslm, tmp_path):
    rows = rows_of(World(seeds=(1, 1, 1), budgets=(1e6, 2e6)))
    expected = fit(rows)
    text = write_csv(tmp_path / "plain.csv", rows[::-1]).read_text().replace("val_loss", "Val Loss")
    text = text.replace(",", ";").replace(".", ",").replace(";100000,0;", ";100.000;")
    (tmp_path / "sheet.csv").write_text("\ufeffMy runs\n" + text, encoding="utf-8")
    result = chesslm("fit", input=tmp_path / "sheet.csv", out=tmp_path / "other")
    assert result["held_out_rmse"] == pytest.approx(expected["held_out_rmse"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run,params\na,1\n", "no column tokens"),
        (HEADER, "no row with rl_flops above 0"),
        ("run,params,tokens,val_loss,accuracy\na,1,1,1,0.1\n", "no column rl_flops"),
        (HEADER + "a,1e5,1e6,1.2,1e9,12.5\n", r"csv:2: accuracy is 12.5.*0\.12"),
        (HEADER + "a,1e5,1e6,nan,1e9,0.1\n", "csv:2: val_loss"),
        (HEADER + "a,1e5,1e6,1.2,1e9,\n", "csv:2: accuracy is empty"),
        (HEADER + "a,0,1e6,1.2,1e9,0.1\n", "csv:2: params"),
        (HEADER + "a,1e5,1e6,1.2,1e9,0.1\na,1e5,1e6,1.2,1e9,0.2\n", "same rl_flops"),
        (HEADER + "a,1e5,1e6,1.2,1e9,0.1\na,1e5,1e6,1.3,2e9,0.2\n", "more than one val_loss"),
        ("fixed_answer," + HEADER + "12.7,a,1,1,1,1,0.1\n", r"fixed_answer is 12.7.*0\.12"),
        ("solution_logprob," + HEADER + "2,a,1,1,1,1,0.1\n", "csv:2: solution_logprob"),
        ("val_set," + HEADER + "x,a,1,1,1,1,0.1\ny,b,1,1,1,1,0.1\n", "one val_set"),
    ],
)
def test_bad_tables_are_refused(chesslm, tmp_path, text, message):
    (tmp_path / "runs.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        chesslm("fit", input=tmp_path / "runs.csv", out=tmp_path / "fit")
    assert not (tmp_path / "fit" / "result.json").exists()


def test_a_typo_in_the_input_leaves_the_last_fit_standing(fit, chesslm, tmp_path):
    before = fit(rows_of(World(seeds=(1, 1))))
    with pytest.raises(UserError, match="No file"):
        chesslm("fit", input=tmp_path / "rnus.csv", out=tmp_path / "fit")
    assert chesslm("fit", input=tmp_path / "runs.csv", out=tmp_path / "fit") == before
