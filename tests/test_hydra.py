"""The command line does what Hydra's does, and paths keep the meaning that they had."""

import datetime
import logging
import shlex
from pathlib import Path

import pytest
import yaml

from chesslm import cli, commands
from chesslm.store.contract import read_config
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError

PROBLEMS = ["problems", "source=arithmetic", "problems=40", "val_share=0.2", "test_share=0.2"]
RL = ["init=a", "puzzles=b"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configs(capsys):
    """What `--cfg job` prints, for each job."""

    def run(*words):
        capsys.readouterr()
        cli.run([*words, "--cfg", "job"])
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return run


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_multirun_writes_a_folder_for_each_combination(caplog):
    cli.run(["-m", *PROBLEMS, "seed=range(2)", "ngram=8,9", "out=my runs, é"])
    found = {path.name: read_config(path) for path in Path("my runs, é").iterdir()}
    assert {name: (keys["ngram"], keys["seed"]) for name, keys in found.items()} == {
        f"ngram={ngram}+seed={seed}": (ngram, seed) for ngram in (8, 9) for seed in (0, 1)
    }
    with caplog.at_level(logging.INFO, "chesslm"):
        cli.run([*PROBLEMS, "seed=1,2", "ngram=8,9", "out=my runs, é", "hydra.mode=MULTIRUN"])
    assert caplog.text.count("is already done") == 2
    assert len(list(Path("my runs, é").iterdir())) == 6


def test_out_may_name_the_folders_and_a_mistake_starts_nothing():
    with pytest.raises(UserError, match="seed=-1"):
        cli.run([*PROBLEMS, "-m", "seed=0,-1", "out=runs"])
    assert not list(Path().iterdir())
    cli.run([*PROBLEMS, "-m", "seed=0,1", "out=s${seed}"])
    assert sorted(path.name for path in Path().iterdir()) == ["s0", "s1"]
    with pytest.raises(UserError, match="out=s0 is a folder written by problems"):
        cli.run([*PROBLEMS, "-m", "seed=2,3", "out=s0"])


def test_a_failed_run_does_not_stop_the_others(capsys):
    cli.run([*PROBLEMS, "out=made"])
    with pytest.raises(UserError, match="1 of 2 runs failed:\n  input=nowhere"):
        cli.run(["status", "-m", "input=nowhere,made"])
    assert capsys.readouterr().out.split()[-1] == "done"


def test_multirun_splits_paths_unless_they_exist_or_are_quoted(configs):
    Path("x,y").mkdir()
    for value, paths in {
        "a b,é": ["a b", "é"],
        "x,y": ["x,y"],
        "'a,b',c": ["a,b", "c"],
        "[a,b],[c]": [["a", "b"], ["c"]],
    }.items():
        assert [each["input"] for each in configs("games", "-m", f"input={value}")] == paths


def test_multirun_on_a_study_is_its_sweep(configs):
    hydras = ["rl.lr=1e-4,3e-4", "rl.reward=solved,mine:f", "seed=1,2", "sizes=100k,1m"]
    ours = ["sweep.rl.lr=[1e-4,3e-4]", "sweep.rl.reward=[solved,mine:f]", "seed=1", "seeds=2"]
    assert configs("study", "-m", *hydras) == configs("study", *ours, "sizes=[100k,1m]")


def test_cfg_prints_without_running(configs):
    (plain,) = configs("rl", "steps=7", "out=r${steps}")
    assert (plain["steps"], plain["out"], plain["init"]) == (7, "r${steps}", "???")
    assert configs("rl", "steps=7", "out=r${steps}", "--resolve")[0]["out"] == "r7"
    assert configs("study", "-p", "rl.steps") == [60]
    assert not list(Path().iterdir())


def test_interpolations(monkeypatch):
    monkeypatch.setenv("DATA", "/d, é")
    words = ["+root=runs", "init=${root}/a b", "puzzles=${oc.env:DATA}/p", "eval_every=${steps}"]
    settings = commands.parse("rl", [*words, "++steps=7", "out=${now:%Y}/g${group_size}"])
    assert (settings.init, settings.puzzles) == (Path("runs/a b"), Path("/d, é/p"))
    assert (settings.eval_every, settings.out) == (7, Path(f"{datetime.date.today():%Y}/g8"))


def test_interpolations_see_the_keys_of_like():
    cli.run([*PROBLEMS, "seed=5", r"out=\${seed}"])
    assert commands.parse("problems", ["like=${seed}", "out=s${seed}"]).out == Path("s5")


@pytest.mark.parametrize("path", ["a,b", "$HOME", "${nothing}", "a=b", "${seed}/exists", "a$"])
def test_paths_that_were_literal_still_are(path):
    Path("${seed}").mkdir()
    assert commands.parse("rl", [*RL, f"out={path}"]).out == Path(path)
    assert commands.parse("rl", [*RL, f"++out={path}"]).out == Path(path)


def test_a_studys_nodes_do_not_interpolate_its_path():
    graph = Graph(commands.parse("study", ["out=${lr}"]))
    node = graph.nodes["rl/100k-400k-s0"]
    assert commands.parse("rl", shlex.split(node.command_line())[2:]) == node.settings


def test_config_dir_adds_presets_and_groups(configs):
    write("my conf/study/mine.yaml", "# @package _global_\nsizes: [1m]\nrl: {steps: 9}\n")
    write("my conf/experiment/short.yaml", "# @package _global_\nsteps: 3\nroot: r\n")
    (study,) = configs("study", "--config-dir", "my conf", "study=mine", "+sweep.rl.lr=[1,2]")
    assert (study["sizes"], study["rl"]["steps"]) == (["1m"], 9)
    assert study["sweep"] == {"rl": {"lr": [1, 2]}}
    (rl,) = configs("rl", "-cd", "my conf", "+experiment=short", "out=${root}/x", "--resolve")
    assert (rl["steps"], rl["out"], "root" in rl) == (3, "r/x", False)


@pytest.mark.parametrize("start", ["", "defaults: [pretrain, _self_]\n"])
def test_config_name_lays_a_file_over_the_defaults(start, configs):
    write("conf/pretrain.yaml", f"{start}lr: 0.5\ncontext: 9\n")
    (keys,) = configs("pretrain", "-cd", "conf", "-cn", "pretrain", "context=8", "recipe=study")
    assert (keys["lr"], keys["context"], keys["packing"]) == (0.5, 8, "windows")


def test_a_users_config_wins_over_like_even_with_a_default(configs):
    cli.run([*PROBLEMS, "seed=5", "out=first"])
    write("conf/experiment/zero.yaml", "# @package _global_\nseed: 0\n")
    write("conf/zero.yaml", "seed: 0\n")
    for words, seed in ([], 5), (["+experiment=zero"], 0), (["-cn", "zero"], 0):
        (keys,) = configs("problems", "like=first", "-cd", "conf", *words)
        assert (keys["seed"], keys["problems"]) == (seed, 40)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rl lr=1,2", "Add -m"),
        ("study sweep.rl.lr=1,2", "Add -m"),
        ("rl -m lr=interval(0,1)", "List the values"),
        ("rl -m lr=glob(*)", "List the values"),
        ("rl -m lr=range(1,2,0)", "List the values"),
        ("study -m study=demo,ladder", "a study for each value"),
        ("study -m seed=0,5", "consecutive"),
        ("rl -m hydra/launcher=submitit_slurm", "launcher=slurm"),
        ("rl hydra.launcher.timeout_min=5", "launcher=slurm"),
        ("rl -cn cluster", "launcher=slurm"),
        ("rl hydra/sweeper=optuna", "pick_rates"),
        ("rl -cn swept", "Give -m"),
        ("rl hydra.run.dir=x", "out="),
        ("rl hydra.job.chdir=true", "working directory"),
        ("rl --cfg hydra", "--cfg job"),
        ("rl --config-path x", "--config-dir"),
        ("rl --config-dir nowhere", "not a folder"),
        ("rl --lr 3", "without dashes"),
        ("rl +steps=3", r"leave out the \+"),
        ("rl +stpes=3 init=a puzzles=b out=c", "Did you mean steps"),
        ("rl ~lr", "cannot be deleted"),
        ("rl steps=${stpes}", "Cannot resolve steps"),
        ("rl out=${init}/x", "no value yet"),
        ("rl out=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
    ],
)
def test_what_cannot_work_is_refused_with_the_way_to_do_it(words, message):
    write("cluster.yaml", "defaults:\n  - override hydra/launcher: submitit_slurm\n")
    write("swept.yaml", "hydra: {mode: MULTIRUN}\n")
    with pytest.raises(UserError, match=message):
        cli.run(words.split())


def test_a_preset_that_is_nested_too_deeply_is_refused(tmp_path):
    (tmp_path / "deep.yaml").write_text("arms: " + "{a: " * 400 + "1" + "}" * 400)
    with pytest.raises(UserError, match="nested too deeply"):
        commands.parse("study", [f"study={tmp_path / 'deep.yaml'}"])
