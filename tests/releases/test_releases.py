"""The two promises: what each release offered still works, and what it stored still opens.

`scripts/write_release_folders.py` made each archive. None is ever changed.
"""

import contextlib
import json
import logging
import re
import runpy
import shutil
import tarfile
from pathlib import Path

import pytest

import chesslm as package
from chesslm import commands
from chesslm.config import overrides
from chesslm.config.fields import WriterSettings
from chesslm.store.contract import FORMAT_VERSION, digest_of
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl, write_json

HERE = Path(__file__).parent
WRITERS = {n for n, c in commands.table().items() if issubclass(c.settings, WriterSettings)}
SCRIPT = HERE.parents[1] / "scripts/write_release_folders.py"
values_of = runpy.run_path(str(SCRIPT))["values_of"]


@pytest.fixture(scope="module", params=sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def release(request, tmp_path_factory):
    """Works in the release's folders, which have been moved, and yields what it recorded."""
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(root, filter="data")
    with contextlib.chdir(root):
        yield read_json(Path("expected.json"))


def holds(now, then):
    """Whether all that was there still is; more may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_this_version_has_an_archive_with_every_kind_of_folder():
    with tarfile.open(HERE / f"{package.__version__}.tar.xz") as archive:
        manifests = [each for each in archive if each.name.endswith("/manifest.json")]
        kinds = {json.load(archive.extractfile(each))["kind"] for each in manifests}
        released = json.load(archive.extractfile("./expected.json"))["keys"]
    assert kinds == WRITERS & released.keys()


def test_every_key_is_still_there_with_its_default(release):
    for command, keys in release["keys"].items():
        now = values_of(command)
        optional = {key for key, value in keys.items() if value == "???" and now[key] is None}
        assert holds(now, keys | dict.fromkeys(optional)), command


def test_every_preset_still_has_its_values(release):
    for line, values in release.get("presets", {}).items():  # 0.1.0's are among 0.2.0's
        assert holds(values_of(line), values), line


def test_the_interface_page_lists_exactly_the_commands_and_keys():
    page = (HERE.parents[1] / "docs/interface.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)\|$", page.split("\n## ")[1], re.MULTILINE))
    groups = dict(re.findall(r"^- \*(\w+)\*:(.*)$", page, re.MULTILINE))
    assert rows.keys() == commands.table().keys()
    for command, cell in rows.items():
        cell += "".join(groups[name] for name in re.findall(r"\*(\w+)\*", cell))
        assert set(re.findall(r"`(\w+)`", cell)) == overrides.defaults(command).keys(), command


def test_data_models_and_tables_read_as_they_did(release, chesslm, capsys):
    for folder, text in release["shown"].items():
        chesslm("show", input=folder)
        now, then = (map(json.loads, x.splitlines()) for x in (capsys.readouterr().out, text))
        assert holds(list(now), list(then))
    for folder in ("import", "chess/rl/100k-2k-s0"):
        chances = package.load_model(folder).move_probabilities("e4")
        assert chances == pytest.approx(release["after_e4"], rel=1e-4)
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


def test_a_new_fit_of_an_old_study_is_the_same_input_to_its_plans(release, chesslm):
    chesslm("fit", input="chess", out="fitted again")
    assert digest_of(Path("fitted again")) == digest_of(Path("chess/fit"))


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
