import json
import shutil

import chess
import pytest

from chesslm.store.migrate import FORMAT_VERSION
from chesslm.utils.errors import UserError

# The first game reaches the puzzle's position by another order of moves.
PGN = "1. Nf3 Nc6 2. e4 e5 3. d4 *\n1. d4 d5 2. c4 *\n1. e4 e5 2. Nf3 d6 *\n"


def write_table(path, history, line):
    board = chess.Board()
    for move in history.split():
        board.push_uci(move)
    path.write_text(f"PuzzleId,FEN,Moves,PGN\n{path.stem},{board.fen()},{line},{history}\n")
    return path


@pytest.fixture
def study(chesslm, tmp_path):
    """A study's data nodes, and a last node that has not run."""
    out, names = tmp_path / "study", ["all", "puzzles", "clean", "later"]
    (tmp_path / "in.pgn").write_text(PGN)
    table = write_table(tmp_path / "held.csv", "e2e4 e7e5 g1f3", "b8c6 f1b5")
    chesslm("games", input=tmp_path / "in.pgn", val_share=0, mine_share=0, out=out / "all")
    chesslm("puzzles", test=table, out=out / "puzzles")
    chesslm("games", input=out / "all", exclude=out / "puzzles", out=out / "clean")
    (out / "manifest.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION, "kind": "study"})
    )
    graph = {"format_version": FORMAT_VERSION, "nodes": [{"name": name} for name in names]}
    (out / "graph.json").write_text(json.dumps(graph))
    return out


@pytest.fixture
def verify(chesslm, capsys):
    def run(path, **keys):
        capsys.readouterr()
        try:
            chesslm("verify", input=path, **keys)
        except UserError:
            return False, capsys.readouterr().out
        return True, capsys.readouterr().out

    return run


def test_a_transposition_is_contamination(study, verify):
    passed, text = verify(study / "all", puzzles=study / "puzzles")
    assert not passed and "1 of 3 train and val games" in text
    passed, text = verify(study / "clean")
    assert passed and "0 of 2 train and val games" in text
    passed, text = verify(study / "all")
    assert passed and "Contamination was not checked" in text


def test_a_moved_study_is_still_proved(study, verify, tmp_path):
    passed, text = verify(shutil.move(study, tmp_path / "moved"))
    assert passed and "0 of 2 train and val games" in text and "1 unfinished" in text


def test_a_folder_that_moved_with_its_inputs_is_still_proved(study, verify, tmp_path):
    passed, text = verify(shutil.move(study, tmp_path / "moved") / "clean")
    assert passed and "0 of 2 train and val games" in text and "is gone" not in text


def test_scores_of_one_source_verify(chesslm, all_games, finetuned, verify, tmp_path):
    keys = {"mined": 60, "mate_shares": [1, 0, 0], "max_answer_share": 0.2, "balanced_share": 0.5}
    made = chesslm("puzzles", mine=all_games, **keys, val_share=0.4, out=tmp_path / "puzzles")
    keys = {"puzzles": tmp_path / "puzzles", "source": "balanced", "samples": 2}
    scores = chesslm("eval", init=finetuned, **keys, max_new_tokens=8, out=tmp_path / "eval")
    assert 0 < scores["puzzles"] < made["val"]
    _, text = verify(tmp_path / "eval", recompute=True)
    assert "its figures follow from" in text and f"FAILED {tmp_path / 'eval'}" not in text


def test_a_study_is_judged_by_the_games_that_it_trained_on(study, verify):
    manifest = json.loads((study / "puzzles" / "manifest.json").read_text())
    shutil.copytree(study / "puzzles", study / "later")
    raw = json.loads((study / "all" / "manifest.json").read_text())["digest"]
    manifest["inputs"] = {"games": raw}
    (study / "later" / "manifest.json").write_text(json.dumps(manifest))
    (study / "later" / "config.yaml").write_text(f"games: {study / 'all'}\nout: {study / 'later'}")
    passed, text = verify(study)
    assert not passed and "1 of 3 train and val games" in text
    shutil.rmtree(study / "all")
    passed, text = verify(study)
    assert not passed and "is gone or has changed" in text


def test_training_puzzles_of_another_folder_are_checked(chesslm, study, verify, tmp_path):
    table = write_table(tmp_path / "leak.csv", "g1f3", "b8c6 e2e4 e7e5 h2h3")
    chesslm("puzzles", input=table, val_share=0, test_share=0, out=tmp_path / "other")
    passed, text = verify(tmp_path / "other", puzzles=study / "puzzles")
    assert not passed and "such as leak" in text


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[::-1])]
)
@pytest.mark.parametrize("name", ["clean/train-00000.tokens", "puzzles/test.parquet"])
def test_a_damaged_file_is_named(study, verify, name, damage):
    damage(study / name)
    passed, text = verify(study)
    assert not passed and f"missing or changed: {name.split('/')[1]}" in text
