import json
import logging
import os
import shutil
from typing import Annotated

import pytest

from chesslm.config.fields import OPERATIONAL, Input, WriterSettings
from chesslm.store import contract as folder
from chesslm.store import hashes, locks, writer
from chesslm.utils import files
from chesslm.utils.errors import UserError


class CopySettings(WriterSettings):
    input: Input
    times: int = 1
    workers: Annotated[int, OPERATIONAL] = 1


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "in.txt").write_text("abc")

    def run(**keys):
        def command(settings, out):
            run.calls += 1
            if settings.times < 0:
                raise UserError("negative")
            (out.path / "data.txt").write_text("x" * settings.times)
            return {"times": settings.times}

        keys = {"input": tmp_path / "in.txt", "out": tmp_path / "out"} | keys
        return writer.write_folder("copy", CopySettings(**keys), command)

    run.calls = 0
    return run


def test_a_finished_folder_is_not_redone_even_if_moved(copy, tmp_path):
    assert copy() == {"times": 1}
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"config.yaml", "manifest.json", "metrics.jsonl", "result.json"} <= names
    shutil.move(tmp_path / "in.txt", tmp_path / "moved.txt")
    shutil.move(tmp_path / "out", tmp_path / "elsewhere")
    assert copy(input=tmp_path / "moved.txt", out=tmp_path / "elsewhere", workers=8) == {"times": 1}
    assert copy.calls == 1


def test_other_settings_or_inputs_are_refused_with_the_difference(copy, tmp_path):
    copy()
    with pytest.raises(UserError, match="times: 1 there, 2 here"):
        copy(times=2)
    (tmp_path / "in.txt").write_text("abd")
    with pytest.raises(UserError, match="input: its contents differ"):
        copy()
    assert folder.read_result(tmp_path / "out") == {"times": 1}


def test_a_run_that_made_nothing_can_be_corrected(copy):
    with pytest.raises(UserError, match="negative"):
        copy(times=-1)
    assert copy(times=3) == {"times": 3}


def test_a_users_files_are_left_alone(copy, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        copy()
    assert (tmp_path / "out" / "config.yaml").read_text() == "mine"


def test_an_unfinished_folder_is_no_input(copy, tmp_path):
    copy()
    (tmp_path / "out" / "result.json").unlink()
    with pytest.raises(UserError, match="unfinished"):
        copy(input=tmp_path / "out", out=tmp_path / "next")


def test_a_second_writer_is_refused(copy, tmp_path):
    def command(settings, out):
        assert locks.is_being_written(out.path)
        return copy()

    with pytest.raises(UserError, match="Another process"):
        writer.write_folder(
            "copy", CopySettings(input=tmp_path / "in.txt", out=tmp_path / "out"), command
        )
    assert copy() == {"times": 1}


def test_other_code_is_mentioned_and_a_newer_format_refused(copy, tmp_path, caplog):
    copy()
    path = tmp_path / "out" / "manifest.json"
    path.write_text(json.dumps(files.read_json(path) | {"code": "0.0.1+abc"}))
    with caplog.at_level(logging.WARNING):
        copy()
    assert "another version of the code" in caplog.text
    path.write_text(json.dumps(files.read_json(path) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        copy()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_text(tmp_path / "a", "old")
    with pytest.raises(OSError), files.atomic(tmp_path / "a") as partial:
        partial.write_text("half")
        raise OSError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@pytest.mark.parametrize("large_bytes", [0, 100])
def test_an_input_folder_is_checked_by_its_content(copy, tmp_path, monkeypatch, large_bytes):
    monkeypatch.setattr(hashes, "LARGE_BYTES", large_bytes)
    copy()
    moved = shutil.copytree(tmp_path / "out", tmp_path / "moved", copy_function=shutil.copyfile)
    assert copy(input=moved, out=tmp_path / "next")
    (moved / "data.txt").write_text("y")
    os.utime(moved / "data.txt", (1, 1))
    with pytest.raises(UserError, match=r"data\.txt has changed"):
        copy(input=moved, out=tmp_path / "last")


def test_a_summary_that_fails_leaves_the_last_one_standing(copy, tmp_path, monkeypatch):
    monkeypatch.setattr(CopySettings, "redo_when_stale", True)
    copy()
    with pytest.raises(UserError, match="negative"):
        copy(times=-1)
    assert folder.read_result(tmp_path / "out") == {"times": 1}
    assert folder.read_config(tmp_path / "out")["times"] == 1
