import subprocess
import sys
from pathlib import Path

import pytest

from chesslm import cli, commands
from chesslm.tasks import domains
from chesslm.utils.errors import UserError


def run(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "chesslm", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time:")}
    return done, imported, [line for line in lines if not line.startswith("import time:")]


@pytest.mark.parametrize("name", commands.table())
def test_defaults_settings_and_help_have_the_same_keys(name, capsys):
    keys = commands.table()[name].settings.model_fields.keys() - {"preset"}  # from study=
    sections = {data.section for data in domains.data_commands()} if name == "study" else set()
    assert commands.get(name).default_keys().keys() == keys | sections
    cli.run([name, "--help"])
    text = capsys.readouterr().out
    assert all(key in text for key in keys)


@pytest.mark.parametrize("path", ["a b/é,(x).pgn", "it's", "${x}", "2e6", "a=b", "x[1]", "a\\b"])
def test_paths_are_taken_as_typed(path):
    settings = commands.parse("status", [f"input={path}"])
    assert settings.input == Path(path)


def test_counts_may_be_typed_as_floats():
    words = ["games=g", "out=o", "tokens=2e6", "model=1B"]
    settings = commands.parse("pretrain", words)
    assert (settings.tokens, type(settings.tokens), settings.model) == (2_000_000, int, "1b")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pretrain games=g out=o token=5", "no key token. Did you mean tokens?"),
        ("pretrain out=o", "needs games="),
        ("pretrain games=g out=o tokens=1.5", "tokens=1.5"),
        ("pretrain games=g out=o model=7b", "choose from 100k"),
        ("pretrain games=nowhere out=o", "nowhere"),
        ("pretrain games", "Expected key=value"),
        ("study study=huge", "demo"),
        ("study rl.stpes=3", "Did you mean rl.steps?"),
        ("train", "No command"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done, _, errors = run(*words.split())
    assert done.returncode == 1 and done.stdout == ""
    assert len(errors) == 1 and message in errors[0]
    assert not list(tmp_path.iterdir())


def test_a_job_that_was_given_a_gpu_does_not_train_on_the_cpu(games, tmp_path, monkeypatch):
    monkeypatch.setenv("CHESSLM_TASKS_PER_GPU", "1")
    with pytest.raises(UserError, match="sees no GPU"):
        cli.run(["pretrain", f"games={games}", f"out={tmp_path}"])


def test_commands_without_a_model_do_not_import_torch(pretrained, games):
    for arguments in (["--help"], ["status", f"input={pretrained}"], ["study", "dry_run=true"]):
        done, imported, _ = run(*arguments)
        assert done.returncode == 0 and "chesslm.cli" in imported
        assert not imported & {"torch", "numba", "scipy"}
    done, imported, _ = run("show", f"input={games}")
    assert done.returncode == 0 and "torch" not in imported
