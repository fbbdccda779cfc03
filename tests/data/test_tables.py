import os
import shutil

import pytest

from chesslm.data.tables import read_table
from chesslm.utils.errors import UserError


def number(tmp_path, cell, separator):
    (tmp_path / "table.csv").write_text(f'run{separator}Val Loss\na{separator}"{cell}"\n')
    (row,) = read_table(tmp_path / "table.csv", ["run", "val_loss"], ["seed"])
    assert "seed" not in row.cells
    return row.number("val_loss")


@pytest.mark.parametrize(
    ("cell", "separator", "value"),
    [
        ("1.234", ",", 1.234),
        ("0,412", ";", 0.412),
        ("1,25", "\t", 1.25),
        ("2,5E+06", ";", 2.5e6),
        ("1,234,567", ",", 1234567),
        ("1.234.567", ";", 1234567),
        ("1,234.5", ",", 1234.5),
        ("1.234,5", ";", 1234.5),
        ("12 000", ",", 12000),
        (" 12.5 % ", ",", 0.125),
    ],
)
def test_numbers(tmp_path, cell, separator, value):
    assert number(tmp_path, cell, separator) == value


@pytest.mark.parametrize("cell", ["1,234", "", "nan", "inf", "1.2.3", "#DIV/0!"])
def test_doubtful_numbers_are_refused_with_their_line(tmp_path, cell):
    with pytest.raises(UserError, match=r"table\.csv:2: val_loss"):
        number(tmp_path, cell, ",")


def test_an_unquoted_decimal_comma_is_refused(tmp_path):
    (tmp_path / "table.csv").write_text("run,loss\na,0,5\n")
    with pytest.raises(UserError, match="3 cells, under 2 columns"):
        list(read_table(tmp_path / "table.csv", ["run", "loss"]))


def test_stored_traces_that_are_cut_short_give_one_error(chesslm, pretrained, traces, tmp_path):
    shutil.copytree(traces, tmp_path / "traces")
    os.truncate(tmp_path / "traces/traces.parquet", 100)
    with pytest.raises(UserError, match=r"traces\.parquet has changed"):
        chesslm("sft", init=pretrained, traces=tmp_path / "traces", out=tmp_path / "out")


def test_a_folders_json_is_read_only_if_it_has_no_other_table(tmp_path):
    def runs():
        return [row.cells["run"] for row in read_table(tmp_path, ["run"])]

    (tmp_path / "info.json").write_text('[{"run": "a"}]')
    assert runs() == ["a"]
    (tmp_path / "info.json").write_text('{"description": "Some runs"}')
    (tmp_path / "runs.csv").write_text("run\nb\n")
    assert runs() == ["b"]


def test_half_an_emoji_in_json_becomes_text_that_can_be_encoded(tmp_path):
    (tmp_path / "table.jsonl").write_text(r'{"text": "a \ud83d b \ud83d\ude00"}')
    (row,) = read_table(tmp_path / "table.jsonl", ["text"], [])
    assert row.cells["text"] == "a ? b \N{GRINNING FACE}"
