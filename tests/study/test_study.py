import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from chesslm import cli, commands
from chesslm.domains.chess import chess_nodes
from chesslm.store.locks import locked
from chesslm.store.node_states import STARTED
from chesslm.study import dry_run, launch
from chesslm.study.costs import Estimator
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl, write_json
from tests.nodes import run_node

PRESETS = Path(__file__).parents[2] / "conf/study"
RL, SFT, EVAL = "rl/100k-4k-s0", "sft/100k-4k-s0", "eval/100k-4k-s0-2-test"


def graph_of(*words):
    return Graph(commands.parse("study", list(words)))


def run(*words):
    return subprocess.run([sys.executable, "-m", "chesslm", *words], capture_output=True, text=True)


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
    assert done.returncode == 1 and "lr: null there, 0.5 here" in done.stderr
    done = run("study", preset, f"out={out}", "pick_rates.rl=[1e-4,1e-3]")
    assert done.returncode == 1 and "is done, but not from rates/100k-rl" in done.stderr
    assert (out / "result.json").exists()


def test_a_finished_study_is_left_alone_and_verifies(study, preset, tmp_path, capsys):
    out, printed = study
    written = (out / "result.json").stat().st_mtime_ns
    cli.run(["study", preset, f"out={out}"])
    assert capsys.readouterr().out == printed
    assert (out / "result.json").stat().st_mtime_ns == written
    cli.run(["verify", f"input={out}"])

    forged = shutil.copytree(out, tmp_path / "forged")
    write_json(forged / "result.json", read_json(out / "result.json") | {"verdict": "predicts"})
    with pytest.raises(UserError, match="1 of the checks"):
        cli.run(["verify", f"input={forged}"])


def test_reuse_a_wider_grid_and_a_failed_arm(study, preset, tmp_path, capsys):
    first, _ = study

    def is_copy(name):
        results = [root / name / "result.json" for root in (first, tmp_path)]
        return len({path.exists() and path.stat().st_mtime_ns for path in results}) == 1

    words = [preset, f"reuse={first}", "budgets=[4000,8000,16000]", f"out={tmp_path}"]
    done = run("study", *words, "extra.typo={size:100k,budget:4000,sft.context:1}")
    assert done.returncode == 1 and "longer than context=1" in done.stderr
    nodes = [node["name"] for node in read_json(tmp_path / "graph.json")["nodes"]]
    new = {name for name in nodes if not (tmp_path / name).exists() or not is_copy(name)}
    assert {name for name in new if not name.startswith(("rl/", "eval/")) and "+" not in name} == {
        *("trunk/100k-6k-s0", "pretrain/100k-8k-s0", "sft/100k-8k-s0", "fit", "report")
    }
    cli.run(["status", f"input={tmp_path}"])
    assert f"{len(nodes) - 3} done, 1 failed, 2 blocked" in capsys.readouterr().out

    done = run("study", *words, "~extra.typo")
    assert done.returncode == 0 and "2 nodes to run" in done.stderr
    rows = read_json(tmp_path / "result.json")["runs"]
    assert [row for row in rows if "8k" not in row["run"]] == read_json(first / "result.json")[
        "runs"
    ]


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "copy")


@pytest.fixture
def status(capsys):
    def run(folder):
        capsys.readouterr()
        cli.run(["status", f"input={folder}"])
        rows = [line.split(maxsplit=2) for line in capsys.readouterr().out.splitlines()]
        return {name: " ".join([word, *details]) for word, name, *details in rows}

    return run


def test_status_follows_a_study_that_grows(copy, preset, status, monkeypatch):
    seen = []

    def look(nodes, flops, study, workers):
        seen.append(status(study))
        write_json(study / STARTED, [RL])
        seen.append(status(study))
        lines = [
            line | {"seconds": 30.0, "steps": 10}
            for line in read_jsonl(study / RL / "metrics.jsonl")
        ]
        (study / RL / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
        with locked(study / RL, 0):
            seen.append(status(study))
        raise KeyboardInterrupt

    monkeypatch.setattr(launch, "run_locally", look)
    with contextlib.suppress(KeyboardInterrupt):
        cli.run(["study", preset, f"out={copy}", "rl.steps=10"])
    waiting, starting, running = seen
    assert waiting[RL] == "queued to go from step 2 to 10" and waiting[SFT].startswith("done")
    assert waiting["fit"] == waiting["report"] == "queued to be redone"
    assert starting[RL] == "running starting"
    assert running[RL].startswith("running step 2 of 10, 0:04:00 left")
    assert status(copy)[RL].startswith("queued")  # nothing runs once the launcher is gone


@pytest.mark.parametrize(
    ("node", "file", "text"),
    [
        (RL, "result.json", '{"steps": '),
        (SFT, "result.json", ""),
        (EVAL, "result.json", "[]"),
        (SFT, "manifest.json", "\0"),
        (SFT, "model.safetensors", None),
    ],
)
def test_status_names_a_damaged_node_and_lists_the_rest(copy, preset, status, node, file, text):
    (copy / node / file).unlink()
    if text is not None:
        (copy / node / file).write_text(text)
    states = status(copy)
    assert states[node].startswith(f"damaged its {file}")
    assert states["rl/100k-16k-s0"].startswith("done") and states["fit"] == "done"
    with pytest.raises(UserError, match="damaged"):
        cli.run(["study", preset, f"out={copy}", "dry_run=true"])


@pytest.mark.parametrize(
    "words",
    [
        "out=STUDY rl.lr=0.5",
        "out=STUDY pick_rates.rl=[1e-4,1e-3]",
        "out=STUDY/puzzles",
        "out=STUDY/report.html/x",
        "out=NEW reuse=NEW-too",
        "out=NEW reuse=STUDY sft.lr=0.5",
    ],
)
def test_a_dry_run_refuses_as_the_real_command_does(copy, preset, words):
    new = copy.with_name("new")
    words = words.replace("STUDY", str(copy)).replace("NEW", str(new)).split()
    messages = []
    for is_dry in ("true", "false"):
        with pytest.raises(UserError) as error:
            cli.run(["study", preset, *words, f"dry_run={is_dry}"])
        messages.append(str(error.value))
    assert messages[0] == messages[1] and not new.exists()


def test_a_dry_run_counts_the_nodes_that_would_run(study, copy, preset, capsys):
    for words, count in [
        ([f"out={study[0]}"], 0),
        ([f"out={copy}"], 2),  # the fit and the report, which name the study's place
        ([f"out={copy}", "rl.steps=10"], 6),  # two runs' RL and scores, the fit and the report
        ([f"out={copy}-2", f"reuse={copy}", "rl.lr=0.5"], 6),
    ]:
        cli.run(["study", preset, *words, "dry_run=true"])
        assert f"The {count} not done" in capsys.readouterr().out


def test_deleted_data_is_refused_once_with_the_way_to_go_on(copy, preset, status, capsys):
    shutil.rmtree(copy / "games")
    assert status(copy)["games/all"].startswith("damaged it is gone")
    words = ["study", preset, f"out={copy}", "rl.steps=3"]
    with pytest.raises(UserError, match=r"games/all, which is new or changed.* 2 sft, 2 rl"):
        cli.run([*words, "corpus.games=701"])
    with pytest.raises(UserError, match=r"lost games/all, games/clean.* 2 sft, 2 rl") as error:
        cli.run(words)
    _, _, *remedies, other_way = str(error.value).splitlines()
    cli.run([*words, "dry_run=true", re.search(r"rerun_from=\w+", other_way)[0]])
    for line in remedies:
        cli.run(shlex.split(line)[1:])
    capsys.readouterr()
    cli.run([*words, "dry_run=true"])
    assert "The 6 not done" in capsys.readouterr().out


def test_like_reads_a_copys_own_inputs(study, copy):
    settings = commands.parse("rl", [f"like={copy / RL}", "out=x"])
    assert (settings.init, settings.puzzles) == (copy / SFT, copy / "puzzles")
    assert commands.parse("fit", [f"like={copy / 'fit'}", "out=x"]).input == [copy]

    shutil.copytree(copy / RL, copy / "replaced/1" / RL)
    assert commands.parse("rl", [f"like={copy / 'replaced/1' / RL}", "out=x"]).init == copy / SFT

    shutil.rmtree(copy / SFT)
    with pytest.raises(UserError, match=f"init={copy / SFT} is no longer"):
        commands.parse("rl", [f"like={copy / RL}", "out=x"])


def test_like_of_one_folder_taken_out_reads_what_it_was_made_from(study, tmp_path):
    alone = shutil.copytree(study[0] / RL, tmp_path / "alone")
    assert commands.parse("rl", [f"like={alone}", "out=x"]).init == study[0] / SFT


def test_like_follows_folders_that_were_moved_together(chesslm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chesslm("problems", source="arithmetic", problems=40, out="old/data/problems")
    keys = {"source": "arithmetic", "tokens": 3000, "vocab_size": 300, "val_share": 0.1}
    chesslm("text", **keys, exclude="old/data/problems", out="old/text")
    (tmp_path / "old").rename("new")
    settings = commands.parse("text", ["like=new/text", "out=x"])
    assert settings.exclude == [tmp_path / "new/data/problems"]


def test_runs_share_what_is_upstream_of_their_differences():
    graph = graph_of(
        "sizes=[100k,300k]",
        "budgets=[1e6,4e6]",
        "trunk_share=0.75",
        "seeds=2",
        "prompt=history",
        "sweep.rl.reward=[solved,progress]",
        "sweep.traces.format=[tree,marked_answer]",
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
    assert (
        len(
            {graph.nodes[f"rl/{s}-1M-s{i}"].settings.seed for s in ("100k", "300k") for i in (0, 1)}
        )
        == 4
    )


def test_swept_paths_give_short_and_distinct_names():
    paths = f"[{'long/' * 60}a/b.pgn,{'long/' * 60}a_b.pgn]"
    names = [run["run"] for run in graph_of(f"sweep.corpus.input={paths}").runs]
    assert len(names) == 36 and max(map(len, names)) < 70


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
        ("sft.tokens=1e4 sweep.sft.epochs=[1,2]", "no effect while sft.tokens is set"),
        ("task=math prompt=position", "has no prompt=position"),
        ("pretrain.model=5m", "sets pretrain's model= itself"),
        ("pretrain.tokens=1e6", "Give budgets= instead"),  # each of these is its command's default
        ("eval.split=val", "Give split= instead"),
        ("rl.seed=0", "Give seed= instead"),
        ("pretrain.cooldown_share=0.5", "needs trunk_share=0"),
        ("trunk_share=0 target_losses=[2] pretrain.cooldown_share=0.2", "no target_losses"),
        ("per_size.100k.pretrain.cooldown_share=0.1", "trunk_share= sets every"),
        ("trunk_share=0 cooldown.data.min_plies=4", "and a trunk"),
        ("traces.format=answer", "Give marked_answer"),
        ("study=quick", "is gone"),
        ("rl.reward=solvd", "choose from progress, solved"),
        ("primary=lichess", "come from mined, balanced"),
        ("eval.samples=0", "samples=0"),
    ],
)
def test_mistakes_are_caught_before_anything_runs(word, message, tmp_path):
    with pytest.raises(UserError, match=message):
        cli.run(["study", *word.split(), "dry_run=true", f"out={tmp_path / 'study'}"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [path.stem for path in sorted(PRESETS.glob("[!_]*.yaml"))])
def test_every_preset_has_a_dry_run(name, capsys):
    cli.run(["study", f"study={name}", "dry_run=true"])
    assert "GB of disk" in capsys.readouterr().out.splitlines()[-1]


def test_a_dry_run_counts_pretraining_exactly_and_warns_of_a_small_corpus(caplog):
    graph = graph_of(
        "sizes=[5m]",
        "budgets=[1e9,4e9]",
        "seeds=1",
        "trunk_share=0.75",
        "traces.format=marked_answer",
    )
    costs = {name: Estimator(graph).cost(node) for name, node in graph.nodes.items()}
    flops = sum(costs[name].flops for name in costs if graph.nodes[name].command == "pretrain")
    assert flops == 6 * 5_137_408 * (4e9 + 0.25e9)  # the trunk is shared
    dry_run.warn_if_corpus_is_small(graph_of())
    assert not caplog.text
    dry_run.warn_if_corpus_is_small(graph)
    assert "needs 4e+09 tokens" in caplog.text


def test_large_files_and_months_are_read_side_by_side(tmp_path, monkeypatch):
    months = graph_of("corpus.source=lichess", "corpus.months=2022-11..2023-01")
    assert months.nodes["games/all"].after == ["games/2022-11", "games/2022-12", "games/2023-01"]

    (tmp_path / "pgn").mkdir()
    for name, moves in (("a, b", "1. e4 e5 *"), ("c", "1. d4 *\n\n1. e4 e5 *")):
        (tmp_path / "pgn" / f"{name}.pgn").write_text(moves)
    monkeypatch.setattr(chess_nodes, "PARALLEL_BYTES", 1)
    graph = graph_of(f"games={tmp_path / 'pgn'}", "corpus.unique=moves", f"out={tmp_path / 's'}")
    for name in (*graph.nodes["games/all"].after, "games/all"):
        run_node(graph.nodes[name])
    assert len(graph.nodes["games/all"].after) == 2
    assert read_json(graph.out / "games/all/result.json")["games"] == 2


def test_each_size_gets_equal_trials_and_its_own_rates():
    graph = graph_of(
        "pick_rates.sft=[7e-4,2e-3,6e-3]",
        "pick_rates.rl=[1e-4,4e-4,1e-3]",
        "extra.other_games={size:300k,budget:9e5,corpus.max_elo:1500}",
        "extra.other_depth={size:300k,budget:9e5,pretrain.layers:6}",
    )
    for size in ("100k", "300k"):
        for stage in ("sft", "rl"):
            assert len(graph.nodes[f"rates/{size}-{stage}"].keys["trials"]) == 3
    for run in graph.runs:
        for stage in ("sft", "rl"):
            assert (
                f"rates/{run['run'].partition('-')[0]}-{stage}"
                in graph.nodes[run["nodes"][stage]].after
            )
    assert graph.nodes["games/clean+corpus.max_elo=1500"].keys["val"].endswith("games/clean")
    assert sum(run["probe"] for run in graph.runs) == 2


def test_a_corpus_arm_may_loosen_the_studys_filter(all_games):
    graph = graph_of("corpus.max_plies=40", "corpus.min_plies=9", "sweep.corpus.max_plies=[40,80]")
    arm = graph.nodes["games/clean+corpus.max_plies=80"].settings
    assert (arm.source, arm.min_plies, arm.max_plies) == ("selfplay", 9, 80)
    prepared = graph_of(f"games={all_games}", "corpus.max_plies=40")
    assert prepared.nodes["games/clean"].keys["max_plies"] == 40
