"""The paper's released shards and traces, on stand-ins that python-chess writes."""

import json
import random

import chess
import numpy as np
import pyarrow.parquet as pq
import pytest

from chesslm import commands
from chesslm.data.shards import Corpus
from chesslm.domains.chess.games import token_arrays
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.rules.tokens import BOS, EOS, THINK, from_text, to_text, to_uci
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError


def spelt(board, moves):
    """The paper's notation: python-chess's long one, with a P for a pawn and no dash."""
    board, words = board.copy(), []
    for move in moves:
        word = board.lan(move)
        word = word if board.is_castling(move) else word.replace("-", "")
        words.append(word if word[0].isupper() else f"P{word}")
        board.push(move)
    return words


def random_game(seed):
    board, rng = chess.Board(), random.Random(seed)
    while board.ply() < 120 and not board.is_game_over():
        board.push(rng.choice(list(board.legal_moves)))
    return [BOS, *from_text(" ".join(spelt(chess.Board(), board.move_stack))), EOS]


def test_shards_give_their_games_and_count_the_damaged_ones(chesslm, tmp_path, monkeypatch):
    monkeypatch.setattr(token_arrays, "_BLOCK_TOKENS", 1500)
    games = [random_game(seed) for seed in range(12)]
    illegal = [BOS, *from_text("Pe2e5"), EOS]
    parts = [[*games[:6], illegal, games[0][:9]], [games[1][9:], *games[6:]]]
    for number, part in enumerate(parts):
        (folder := tmp_path / f"in/shard_{number:03}").mkdir(parents=True)
        np.save(folder / "raw.0000.npy", np.concatenate(part).astype(np.uint32))
    keys = {"val_share": 0, "mine_share": 0, "out": tmp_path / "out"}
    result = chesslm("games", input=tmp_path / "in", min_plies=2, **keys)
    assert [game.tolist() for game in Corpus(tmp_path / "out", "train")] == games
    assert result["skipped"] == {"cut_short": 2, "illegal_move": 1}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.arange(5000), "ids outside"),
        (np.zeros((3, 4)), "not a flat array"),
        (np.array([0, 9, 9, 9, 1]), "illegal_move"),
        (np.array([{}]), "no array of tokens"),
    ],
)
def test_another_array_is_refused(chesslm, tmp_path, array, message):
    np.save(tmp_path / "raw.npy", array)
    with pytest.raises(UserError, match=message):
        chesslm("games", input=tmp_path / "raw.npy", out=tmp_path / "out")


def released(puzzle):
    board = chess.Board()
    pgn = board.variation_san(list(map(chess.Move.from_uci, to_uci(puzzle.history))))
    for move in to_uci(puzzle.history):
        board.push_uci(move)
    solution = spelt(board, map(chess.Move.from_uci, puzzle.solution_in_uci()))
    other = spelt(board, [next(iter(board.legal_moves))])
    answer = " ".join(f"{w} <call_env>" if i % 2 == 0 else w for i, w in enumerate(solution))
    text = f"<T> {other[0]} <verify> <-1> <sep> {' '.join(solution)} </T> {answer}"
    return {"pgn": pgn, "cot_by_method": {"trajectory_sep": {"cot_format_no_labels": text}}}


def test_traces_keep_their_text_and_leave_out_held_out_puzzles(
    chesslm, pretrained, puzzles, tmp_path, caplog
):
    train, test = (load_puzzles(puzzles, split)[-20:] for split in ("train", "test"))
    results = [*map(released, train + test), released(train[0]) | {"pgn": "1. e4"}]
    (path := tmp_path / "in.json").write_text(json.dumps({"results": results}), "utf-8-sig")
    chesslm("traces", input=path, puzzles=puzzles, out=tmp_path / "out")
    assert f"{len(test)} reaches_puzzle, 1 unreadable" in caplog.text

    examples = pq.read_table(tmp_path / "out/traces.parquet").to_pylist()
    by_prompt = {bytes(example["prompt"]): example for example in examples}
    assert len(by_prompt) == len(train) and any(len(each.solution) > 1 for each in train)
    for puzzle, result in zip(train, results, strict=False):
        example = by_prompt[bytes([BOS, *puzzle.history, THINK])]
        text = result["cot_by_method"]["trajectory_sep"]["cot_format_no_labels"]
        assert (
            f"<T> {to_text(bytes(example['response']))}"
            == text.replace(" <verify> <-1>", "") + " <eos>"
        )
        assert example["is_supervised"].count(False) == sum(map(len, puzzle.solution[1::2]))
    chesslm("sft", init=pretrained, traces=tmp_path / "out", epochs=1, out=tmp_path / "sft")
    chesslm("verify", input=tmp_path / "sft")


@pytest.mark.parametrize("text", ["[1, 2]", '{"results": [{"pgn": "1. e4"}]}', "{"])
def test_other_json_is_refused_with_the_layout(chesslm, puzzles, tmp_path, text):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(UserError, match=r"must be JSON with results\[\]"):
        chesslm("traces", input=tmp_path / "in.json", puzzles=puzzles, out=tmp_path / "out")


def test_the_papers_study_fetches_its_puzzles_games_and_needs_no_proposer_for_read_traces():
    nodes = Graph(commands.parse("study", ["study=paper", "traces.input=x", "out=nowhere"])).nodes
    assert nodes["puzzles"].settings.fetch_missing
    assert not [name for name in nodes if name.startswith("proposer/")]
