import shlex
import subprocess
import sys

import pytest
import yaml

from chesslm import cli, commands
from chesslm.runs.errors import UserError
from chesslm.runs.files import read_json
from chesslm.study.graph import Graph

TINY = {
    "sizes": ["100k"],
    "budgets": [4000, 16000],
    "proposer": {"model": "100k", "tokens": 3000},
    "corpus": {"games": 700, "mine_share": 0.5, "val_share": 0.02},
    "puzzle_set": {"mined": 60, "mate_shares": [1, 0, 0], "val_share": 0.2, "test_share": 0.2},
    "pretrain": {"batch_tokens": 1000, "warmup_tokens": 1000, "val_tokens": 1000},
    "traces": {"first_moves": 2, "lines": 1, "plies": 1},
    "sft": {"epochs": 1},
    "rl": {"steps": 2, "prompts": 4, "eval_every": 1, "max_new_tokens": 12, "eval_samples": 2},
    "eval": {"samples": 2},
}


def graph_of(*words):
    return Graph(commands.validate("study", commands.compose("study", list(words))))


def run(*words):
    return subprocess.run([sys.executable, "-m", "chesslm", *words], capture_output=True, text=True)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    path = tmp_path_factory.mktemp("preset") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY))
    return f"study={path}"


@pytest.fixture(scope="module")
def study(preset, tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "étude, one"
    done = run("study", preset, f"out={out}")
    assert done.returncode == 0, done.stderr
    return out, done.stdout


def test_a_study_ends_with_a_table_a_correlation_and_a_report(study):
    out, printed = study
    result = read_json(out / "result.json")
    rows = result["runs"]
    assert [(row["run"], row["step"]) for row in rows] == [
        (run, step) for run in ("100k-4k-s0", "100k-16k-s0") for step in (0, 1, 2)
    ]
    assert all((row["rl_flops"] == 0) == (row["step"] == 0) for row in rows)
    for row in rows:
        assert (
            row["val_loss"] == read_json(out / "pretrain" / row["run"] / "result.json")["val_loss"]
        )
    assert "SYNTHETIC" in printed and "Rank correlation" in printed
    assert printed.strip().endswith(str(out / "report.html")) and (out / "report.html").exists()
    scores = read_json(out / "eval" / "100k-4k-s0-2-test" / "result.json")
    assert (scores["split"], scores["may_be_contaminated"]) == ("test", False)


def test_a_printed_command_line_is_the_nodes_own(study, caplog):
    out, _ = study
    nodes = read_json(out / "graph.json")["nodes"]
    with caplog.at_level("INFO", "chesslm"):
        for node in nodes:
            cli.run(shlex.split(node["command_line"])[1:])
    assert caplog.text.count("is already done") == len(nodes)


def test_other_settings_are_refused_before_anything_runs(study, preset):
    out, _ = study
    done = run("study", preset, f"out={out}", "rl.lr=0.5")
    assert done.returncode == 1 and "lr: 0.0002 there, 0.5 here" in done.stderr
    assert (out / "result.json").exists()


def test_reuse_a_wider_grid_and_a_failed_arm(study, preset, tmp_path, capsys):
    first, _ = study
    words = [preset, f"reuse={first}", "budgets=[4000,8000,16000]", f"out={tmp_path}"]
    done = run("study", *words, "extra.typo={size:100k,budget:4000,rl.reward:nonsense}")
    assert done.returncode == 1 and "reward=nonsense: choose from" in done.stderr
    nodes = [node["name"] for node in read_json(tmp_path / "graph.json")["nodes"]]
    new = {name for name in nodes if not (tmp_path / name).is_symlink()}
    assert {name for name in new if not name.startswith(("rl/", "eval/"))} == {
        *("trunk/100k-6k-s0", "pretrain/100k-8k-s0", "sft/100k-8k-s0", "fit", "report")
    }
    cli.run(["status", f"input={tmp_path}"])
    assert f"{len(nodes) - 2} done, 1 failed, 1 blocked" in capsys.readouterr().out

    done = run("study", *words)
    assert done.returncode == 0 and "2 nodes to run" in done.stderr
    rows = read_json(tmp_path / "result.json")["runs"]
    assert [row for row in rows if "8k" not in row["run"]] == read_json(first / "result.json")[
        "runs"
    ]


def test_runs_share_what_is_upstream_of_their_differences():
    graph = graph_of(
        "sizes=[100k,300k]",
        "budgets=[1e6,4e6]",
        "per_size={}",
        "seeds=2",
        "sweep.rl.reward=[solved,progress]",
        "sweep.traces.format=[tree,answer]",
    )
    folders = [name.partition("/")[0] for name in graph.nodes]
    counts = {folder: folders.count(folder) for folder in folders}
    assert counts == {
        **{"games": 2, "puzzles": 1, "proposer": 1, "traces": 2, "trunk": 8, "pretrain": 8},
        **{"sft": 16, "rl": 32, "eval": 32, "fit": 1, "report": 1},
    }
    assert len({run["arm"] for run in graph.runs}) == len({run["trunk"] for run in graph.runs}) == 4
    seen = set()
    for node in graph.nodes.values():
        assert seen.issuperset(node.after)
        seen.add(node.name)
        if node.command == "pretrain":
            assert node.keys["games"].endswith("games/clean")
    assert graph.nodes["trunk/100k-3M-s1"].after == ["games/clean", "trunk/100k-750k-s1"]
    assert graph.nodes["rl/100k-1M-s1"].settings(graph.out).seed == 1


def test_cosine_runs_have_no_trunk():
    graph = graph_of("pretrain.schedule=cosine")
    assert not any(name.startswith("trunk/") for name in graph.nodes)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("sweep.rl.rate=[1,2]", "no key rl.rate"),
        ("sweep.rl.lr=0.1", "needs a list"),
        ("rl.group_size=1", "group_size=1"),
        ("sft.epochs=many", "epochs=many"),
        ("pretrain.model=5m", "sets pretrain's model= itself"),
        ("eval.samples=0", "samples=0"),
    ],
)
def test_mistakes_are_caught_before_anything_runs(word, message, tmp_path):
    with pytest.raises(UserError, match=message):
        cli.run(["study", word, "dry_run=true", f"out={tmp_path / 'study'}"])
    assert not list(tmp_path.iterdir())
