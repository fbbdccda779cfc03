"""Named arms, picks of learning rates, independent seeds and budgets that are losses."""

import pytest

from chesslm import commands
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json
from tests.conftest import FIXED_RECIPE

GRID = ("sizes=[100k,300k]", "budgets=[1e6,4e6]")


def graph_of(*words):
    return Graph(commands.parse("study", [*GRID, "seeds=1", "trunk_share=0.75", *words]))


def stages(graph, name):
    """The settings of a run's nodes."""
    (run,) = (run for run in graph.runs if run["run"] == name)
    return {stage: graph.nodes[node].settings for stage, node in run["nodes"].items()}


def test_an_arm_pairs_its_keys_over_the_grid_and_shares_what_is_upstream():
    graph = graph_of(
        "arms.muon={rl.optimizer:muon,rl.lr:5e-4}",
        "arms.adamw={pretrain:{optimizer:adamw,lr:2e-3}}",
        "arms.both={pretrain.optimizer:adamw,pretrain.lr:2e-3,sft.epochs:2}",
    )
    assert [(run["run"], run["variant"], run["arm"]) for run in graph.runs[:4]] == [
        ("100k-1M-s0", None, "main"),
        ("100k-1M-s0+muon", None, "muon"),
        ("100k-1M-s0+adamw", "adamw", "main"),
        ("100k-1M-s0+both", "both", "both"),
    ]
    assert len(graph.runs) == 16
    main, muon, adamw, both = (
        stages(graph, f"300k-4M-s0{x}") for x in ("", "+muon", "+adamw", "+both")
    )
    assert (muon["rl"].optimizer, muon["rl"].lr, muon["sft"]) == ("muon", 5e-4, main["sft"])
    assert (adamw["pretrain"].optimizer, adamw["pretrain"].lr) == ("adamw", 2e-3)
    assert both["pretrain"] == adamw["pretrain"] and both["sft"].epochs == 2


def test_an_arm_that_spells_out_the_studys_settings_names_them():
    graph = graph_of("arms.solved={rl.reward:solved}", "arms.partial={rl.reward:progress}")
    assert {run["arm"] for run in graph.runs} == {"solved", "partial"} and len(graph.runs) == 8


def test_an_arms_keys_win_over_a_sizes_and_cross_with_the_sweep():
    words = ["per_size.300k.rl.lr=1e-5", "sweep.rl.clip=[0.2,0.3]", "rl.lr=4e-4"]
    graph = graph_of(*words, "arms.a={rl.lr:4e-4,rl.kl_coef:0.1}")
    rl = stages(graph, "300k-1M-s0+a+rl.clip=0.3")["rl"]
    assert (rl.lr, rl.clip, rl.kl_coef) == (4e-4, 0.3, 0.1)
    assert len({run["arm"] for run in graph.runs}) == 4


def test_mid_training_shares_the_trunk():
    graph = graph_of(
        "arms.late={cooldown.data.min_plies:30}",
        "arms.early={corpus.min_plies:30,cooldown.data.min_plies:null}",
    )
    main, late, early = (
        stages(graph, f"100k-4M-s0{x}")["pretrain"] for x in ("", "+late", "+early")
    )

    def corpus(settings):
        return graph.nodes[str(settings.games.relative_to(graph.out))].settings

    assert late.init == main.init != early.init
    assert (corpus(late).min_plies, corpus(early).min_plies) == (30, None)
    assert len({run["trunk"] for run in graph.runs if run["variant"] != "early"}) == 2


def test_who_shares_a_pick_of_learning_rate():
    graph = graph_of(
        "pick_rates.pretrain=[1e-3,4e-3]",
        "pick_rates.rl=[1e-4,4e-4]",
        "arms.adamw={pretrain.optimizer:adamw}",
        "arms.own={rl.optimizer:muon,pick_rates.rl:[1e-3,2e-3,4e-3]}",
        "arms.fixed={rl.lr:1e-3}",
    )
    main, adamw, own, fixed = (
        stages(graph, f"100k-4M-s0{x}") for x in ("", "+adamw", "+own", "+fixed")
    )

    def trials(settings):
        pick = graph.nodes[str(settings.lr_from.relative_to(graph.out))]
        tried = [graph.nodes[name].settings for name in pick.after if name != "puzzles"]
        return [(each.optimizer, each.lr, each.lr_from) for each in tried]

    assert trials(main["pretrain"]) == [("muon", 1e-3, None), ("muon", 4e-3, None)]
    assert trials(adamw["pretrain"]) == [("adamw", 1e-3, None), ("adamw", 4e-3, None)]
    assert trials(own["rl"]) == [("muon", lr, None) for lr in (1e-3, 2e-3, 4e-3)]
    assert adamw["rl"].lr_from == main["rl"].lr_from and fixed["rl"].lr_from is None
    trunk = graph.nodes[str(main["pretrain"].init.relative_to(graph.out))].settings
    assert trunk.lr_from == main["pretrain"].lr_from


def test_independent_seeds_give_each_trunk_its_own():
    words = ["seeds=2", "arms.adamw={pretrain.optimizer:adamw}", "arms.b={rl.clip:0.3}"]
    for is_independent, expected in (("false", 2), ("true", 8)):
        graph = graph_of(*words, f"independent_seeds={is_independent}")
        seeds = {
            (run["trunk"], stages(graph, run["run"])[stage].seed)
            for run in graph.runs
            for stage in ("pretrain", "sft", "rl")
        }
        assert len(seeds) == 8 and len({seed for _, seed in seeds}) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("arms.a={rl.rate:1}", "arms.a: no key rl.rate"),
        ("arms.a={rl.lr:-1}", "lr=-1"),
        ("arms.main={rl.lr:1}", "but not main"),
        ("arms.a={rl.lr:1} arms.b={rl:{lr:1}}", "the same recipe"),
        ("arms.a={rl.lr:1} sweep.rl.lr=[2,3]", "the sweep sets too"),
        ("arms.a={skip_sft:true,sft.lr:1}", "sft.lr has no effect"),
        ("arms.a={rl.lr:1,pick_rates.rl:[1,2]}", "not both"),
        ("arms.a={pick_rates.rl:1}", "valid list"),
        ("arms.a={cooldown.data.min_plies:9} pretrain.schedule=cosine", "need pretrain.schedule"),
        ("target_losses=[2] cooldown.tokens=1e4", "cannot go with"),
        ("sweep.pretrain.cooldown_share=[0.2,0.8]", "trunk_share= sets every"),
        (
            "rl.lr=6e-4 per_size.300k.rl.lr=1e-4 arms.a={rl.lr:6e-4}",
            "repeats the study's own rl.lr",
        ),
        ("sweep.rl.algorithm=[grpo,dapo] arms.a={rl.mini_batches:1}", "repeats the study's own"),
        ("target_losses=[2] extra.a={size:100k,budget:1e6,rl.reward:random}", "Make it an arm"),
        ("eval.source=mined", "leaves it out"),
        ("pretrain.target_loss=2", "Give target_losses="),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(UserError, match=message):
        graph_of(*words.split())


def test_a_study_at_matched_loss_with_an_arm_that_skips_sft(
    chesslm, preset, in_this_process, tmp_path
):
    words = [preset, "budgets=[6000,6e4]", "target_losses=[3.2]", "traces.format=marked_answer"]
    words += [
        "pretrain.batch_tokens=400",
        *(f"pretrain.{key}={value}" for key, value in FIXED_RECIPE.items()),
        "rl.steps=1",
        "margin=0.05",
        "pick_rates.widen=0",
        "pick_rates.pretrain=[1e-3,1e-2]",
    ]
    words += ["arms.adamw={pretrain.optimizer:adamw}", "arms.zero={skip_sft:true}"]
    rows = {row["run"]: row for row in chesslm("study", *words, out=tmp_path)["runs"]}
    main, adamw, zero = (rows[f"100k-L3.2-s0{arm}"] for arm in ("", "+adamw", "+zero"))
    assert all(abs(row["val_loss"] - 3.2) <= 0.01 for row in rows.values())
    assert not any("missed_target" in row["trouble"] for row in rows.values())
    assert main["tokens"] == zero["tokens"] != adamw["tokens"]
    assert zero["sft_flops"] == 0 < main["sft_flops"]
    assert read_json(tmp_path / "rl/100k-L3.2-s0+skip_sft=True/model.json")["style"] == "base"
    assert read_json(tmp_path / "fit/result.json")["margin"] == 0.05
    chesslm("verify", input=tmp_path, recompute=True)
