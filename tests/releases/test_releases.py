"""The two promises: what each release offered still works, and what it stored still opens.

`scripts/write_release_folders.py` made each archive. None is ever changed.
"""

import contextlib
import json
import logging
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import pytest

import chesslm as package
from chesslm import commands
from chesslm.config.command import Command, dotted
from chesslm.config.fields import WriterSettings
from chesslm.model.sizes import SIZES, Architecture
from chesslm.store.contract import FORMAT_VERSION, read_config, read_manifest
from chesslm.store.index import read_graph
from chesslm.study.sections import without_own_keys
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl, write_json

HERE = Path(__file__).parent
WRITERS = {n for n, c in commands.table().items() if issubclass(c.settings, WriterSettings)}
# What each release's folders began with, where their commands gave no value.
KEYS = ("full_lr_groups", "lr", "max_new_tokens", "new_token_spread", "independent_seeds")
VALUES = {
    "0.1.0": (0, 2e-4, 8, 0, False),
    "0.2.0": (0, 2e-4, 8, 0, False),
    "0.3.0": (6, None, None, 2, True),
}


@pytest.fixture(params=VALUES)
def release(request, tmp_path_factory):
    """Works in the release's folders, which have been moved, and yields what it recorded."""
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    values = dict(zip(KEYS, VALUES[request.param], strict=True))
    with contextlib.chdir(root):
        yield read_json(Path("expected.json")) | values


def holds(now, then):
    """Whether all that was there still is; more may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_last_release_has_an_archive_with_every_kind_of_folder():
    assert {path.name for path in HERE.glob("*.tar.xz")} == {f"{name}.tar.xz" for name in VALUES}
    last = max(HERE.glob("*.tar.xz"))
    assert "dev" in package.__version__ or last.name == f"{package.__version__}.tar.xz"
    with tarfile.open(last) as archive:
        manifests = [each for each in archive if each.name.endswith("/manifest.json")]
        kinds = {json.load(archive.extractfile(each))["kind"] for each in manifests}
        released = json.load(archive.extractfile("./expected.json"))["keys"]
    assert kinds == WRITERS & released.keys()


def test_every_key_is_still_there(release):
    for command, keys in release["keys"].items():
        assert keys.keys() <= commands.get(command).default_keys().keys(), command


def test_every_folder_has_a_value_of_its_own_for_every_key(release):
    """A new key needs its old value in `store/old_defaults.yaml`."""
    for path in Path().rglob("manifest.json"):
        command = commands.get(read_json(path)["kind"])
        assert dotted(read_config(path.parent)).keys() >= keys_of(command), path
    for node in read_graph(Path("chess"))["nodes"]:
        assert {"out", *node["keys"]} >= keys_of(commands.get(node["command"])), node["name"]


def keys_of(command):
    """A study's folder leaves out those of its stages' keys that it sets itself."""
    keys = command.default_keys()
    return dotted(without_own_keys(keys) if command.sections else keys).keys()


def test_data_models_and_tables_read_as_they_did(release, chesslm, capsys):
    for folder, text in release["shown"].items():
        chesslm("show", input=folder)
        now, then = (map(json.loads, x.splitlines()) for x in (capsys.readouterr().out, text))
        assert holds(list(now), list(then))
    models = dict.fromkeys(("import", "chess/rl/100k-2k-s0"), release["after_e4"])
    for folder, then in (models | release.get("other_models", {})).items():
        assert package.load_model(folder).move_probabilities("e4") == pytest.approx(then, rel=1e-4)
    assert holds(package.load_study("chess"), release["rows"])


def test_files_and_scores_verify(release, chesslm):
    for line in release["commands"]:
        chesslm("verify", input=line.rpartition("out=")[2], recompute=True)


def test_the_same_commands_train_nothing_again(release, chesslm, in_this_process):
    def trained():
        results = set(Path().rglob("result.json")) - {*Path().glob("*/result.json")}
        results |= {Path(name, "result.json") for name in ("rl", "import", "export", "plan")}
        return {p: p.stat().st_mtime_ns for p in results if p.parent.name not in ("fit", "report")}

    before = trained()
    for line in release["commands"]:
        chesslm(*line.split())
    assert trained() == before and "<h1>" in Path("math/report.html").read_text(encoding="utf-8")


@pytest.fixture
def other_defaults(monkeypatch):
    """As after a release that has changed every default that is a plain number."""
    usual = Command.default_keys

    def changed(command):
        keys = usual(command)
        numbers = [key for key, value in keys.items() if type(value) in (int, float)]
        if command.name in ("fit", "report", "plan", "doctor"):
            return keys
        return keys | {key: keys[key] / 2 if keys[key] < 1 else keys[key] + 1 for key in numbers}

    monkeypatch.setattr(Command, "default_keys", changed)


def test_a_study_grows_with_its_own_values(
    release, chesslm, in_this_process, other_defaults, tmp_path
):
    study = shutil.copytree("chess", tmp_path / "grown", symlinks=True)
    before = package.load_study(study)
    began = release["commands"][0].replace("out=chess", f"out={study}").split()
    with mock.patch.dict(SIZES, {"100k": Architecture(1, 8, 16, 1, 1, head_size=8)}):
        chesslm(*began, "seeds=2", "rl.steps=2")
    for stage in ("pretrain", "sft", "rl"):
        old, new = (read_manifest(study / stage / f"100k-2k-s{i}")["settings"] for i in (0, 1))
        assert [key for key in new if new[key] != old[key]] == ["seed"]
        assert (new["seed"] != 1) == release["independent_seeds"]
    assert holds(new, {key: release[key] for key in ("full_lr_groups", "max_new_tokens")})
    assert new["steps"] == 2
    rows = package.load_study(study)
    assert [row["step"] for row in rows] == [0, 1, 2, 0, 2]
    assert rows[0]["val_loss"] == before[0]["val_loss"]
    chesslm("verify", input=study)


def test_like_takes_the_old_values(release, other_defaults):
    rl = commands.parse("rl", ["like=rl", "out=new"])
    sft = commands.parse("sft", ["like=chess/sft/100k-2k-s0", "out=new"])
    found = {"full_lr_groups": rl.full_lr_groups, "lr": rl.lr}
    assert holds(release, found | {"new_token_spread": sft.new_token_spread})
    assert rl.sampling_rounds == 8


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], indirect=True)
def test_a_preset_that_is_gone_still_resumes_its_study(release):
    settings = commands.parse("study", ["study=quick", "out=chess"])
    assert (settings.primary, settings.independent_seeds, settings.seeds) == ("mined", False, 1)


def test_work_goes_on_from_where_it_stood(release, chesslm, caplog):
    shutil.copytree("rl", "longer")
    with caplog.at_level(logging.INFO, "chesslm"):
        chesslm(*release["unfinished"].split())
        assert chesslm("rl", like="rl", steps=2, out="longer")["steps"] == 2
    assert caplog.text.count("Resuming after step 1.") == 2
    assert [line["step"] for line in read_jsonl(Path("unfinished/metrics.jsonl"))] == [1, 2, 3]
    assert chesslm("plan", input="fit", flops=2e14, out="another plan")["params"] > 0


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("chess", "status input=X"),
        ("chess", "report input=X out=new"),
        ("chess/games/clean", "show input=X"),
        ("chess/games/clean", "pretrain games=X out=new"),
        ("chess/puzzles", "study puzzles=X out=new"),
        ("import", "uci init=X"),
        ("rl", "rl like=X out=new"),
        ("plan", "plan input=fit flops=1e14 out=X"),
    ],
)
def test_a_newer_format_is_refused_by_name(release, chesslm, folder, line, tmp_path):
    newer = shutil.copytree(folder, tmp_path / "newer")
    manifest = read_json(newer / "manifest.json") | {"format_version": FORMAT_VERSION + 1}
    write_json(newer / "manifest.json", manifest)
    with pytest.raises(UserError, match=f"{newer} has format version {FORMAT_VERSION + 1}"):
        chesslm(*line.replace("X", str(newer)).split())
    assert not Path("new").exists()
