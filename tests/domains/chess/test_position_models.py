"""`prompt=position` from the corpus to the player, formats with their own tokens, and probes."""

import io
import sys
from pathlib import Path

import chess
import numpy as np
import pytest
import torch
import transformers

import chesslm as package
from chesslm.domains.chess.analyses.board_probe import Boards, classes_of, probe
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.traces.board_notes import notes
from chesslm.eval.loss import validation_rows
from chesslm.model.huggingface import to_transformers
from chesslm.tasks.saved_rollouts import SavedRollouts
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl
from chesslm.verify.reported import check_scores
from tests.domains.chess.rules.test_board import random_game
from tests.domains.chess.test_formats import examples
from tests.puzzles import LEGAL, chess_task

BACK_RANK = "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
FORMATS = """
def tagged(puzzle):
    return ["<to>", (puzzle["solution"][2:4], False), "<then> x Q"]

def typo(puzzle):
    return ["Qz9"]

def closing(puzzle):
    return ["</T>"]
"""


@pytest.fixture(scope="module")
def line(chesslm, all_games, tmp_path_factory):
    """Mined puzzles have a history, and generated ones have none."""
    out = tmp_path_factory.mktemp("positions")
    keys = {"mined": 90, "generated": 60, "mate_shares": "[1,0,0]", "val_share": 0.2}
    chesslm("puzzles", mine=all_games, **keys, out=out / "puzzles")
    chesslm("games", input=all_games, exclude=out / "puzzles", prompt="position", out=out / "games")
    keys = {"model": "100k", "tokens": 2e4, "val_tokens": 1500}
    chesslm("pretrain", games=out / "games", **keys, out=out / "base")
    chesslm("traces", init=out / "base", puzzles=out / "puzzles", out=out / "traces")
    chesslm("sft", init=out / "base", traces=out / "traces", epochs=2, out=out / "sft")
    keys = {"steps": 1, "prompts": 4, "eval_puzzles": 4, "eval_samples": 2}
    chesslm("rl", init=out / "sft", puzzles=out / "puzzles", **keys, out=out / "rl")
    return out


def test_the_loss_is_transformers_on_the_moves_alone(line):
    qwen3, losses = to_transformers(package.load_model(line / "base").module), []
    for row in validation_rows(line / "games", 1500):
        ids = torch.tensor(row.astype(int))
        first = len(tokens.split_setup(bytes(row[1:]))[0]) + 1
        logits = qwen3(ids[None, :-1]).logits[0]
        losses += [
            torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[first - 1 :]
        ]
    result = read_json(line / "base/result.json")
    assert result["val_loss"] == pytest.approx(torch.cat(losses).mean().item(), abs=1e-4)
    logged = read_jsonl(line / "base/metrics.jsonl")[0]["loss"]
    assert logged == pytest.approx(
        np.log(tokens.PRETRAIN_VOCAB_SIZE), rel=0.05
    )  # a mean over moves


def test_every_stage_takes_the_prompt_from_its_input(chesslm, line):
    assert {read_json(line / x / "model.json")["prompt"] for x in ("base", "sft", "rl")} == {
        "position"
    }
    written, puzzles = examples(line / "traces"), load_puzzles(line / "puzzles", "train")
    rights = [board_after(puzzle.history).castling_rights for puzzle in puzzles]
    assert len(written) == sum(2 if each else 4 for each in rights)
    chesslm("verify", input=line / "rl")
    saved = SavedRollouts(line / "rl")
    for group, stored in zip(saved.groups([1]), saved.lines[::8], strict=True):
        shown = board_after(tokens.from_text(stored["prompt"])[1:-1])
        assert chess.Board(group.drawing.alt).epd() == shown.epd() and "#" in group.drawing.text


def test_prompts_are_not_mixed(chesslm, line, games, pretrained, traces, tmp_path):
    with pytest.raises(UserError, match="Write the traces with init="):
        chesslm("sft", init=line / "base", traces=traces, out=tmp_path / "a")
    with pytest.raises(UserError, match="has prompt=position"):
        chesslm("pretrain", init=pretrained, games=line / "games", tokens=2e5, out=tmp_path / "b")
    with pytest.raises(UserError, match="packing=games"):
        chesslm("pretrain", games=line / "games", packing="windows", out=tmp_path / "c")
    keys = {"init": line / "sft", "before": pretrained, "puzzles": line / "puzzles"}
    with pytest.raises(UserError, match="the same prompt"):
        chesslm("analyze", analysis="policy", **keys, out=tmp_path / "d")
    with pytest.raises(ValueError, match="cannot take a FEN"):
        package.load_model(pretrained).move_probabilities(BACK_RANK)


def test_a_history_model_is_told_what_it_cannot_read(chesslm, line, pretrained, tmp_path):
    sources = read_json(line / "puzzles/result.json")["sources"]
    keys = {"puzzles": line / "puzzles", "samples": 1}
    result = chesslm("eval", init=pretrained, **keys, out=tmp_path / "history")
    assert result["without_history"] == sources["generated"]["val"] > 0
    assert set(result["by_source"]) == set(sources) - {"generated"}
    stored = read_json(tmp_path / "history/manifest.json")["inputs"]
    places = {stored["init"]: pretrained, stored["puzzles"]: line / "puzzles"}
    assert all(passed for passed, _ in check_scores(tmp_path / "history", places.get, False))
    bare = next(p for p in package.load_puzzles(line / "puzzles") if not p.record["history"])
    with pytest.raises(ValueError, match="lacks its game"):
        package.load_model(pretrained).attempt(bare)
    result = chesslm("eval", init=line / "sft", **keys, out=tmp_path / "position")
    assert result["without_history"] == 0 and set(result["by_source"]) == set(sources)
    assert 0 < result["trace_truth"] < 1


def test_a_player_sees_only_the_position(chesslm, line, monkeypatch, capsys):
    model, board = package.load_model(line / "sft"), chess.Board()
    for move in ("e4", "a6", "e5", "d5"):
        board.push_san(move)
    chances = model.move_probabilities(board.fen())
    assert "e5d6" in chances and chances == model.move_probabilities("e4 a6 e5 d5")
    assert chances == model.move_probabilities(board)
    monkeypatch.setattr(
        sys, "stdin", io.StringIO(f"position fen {BACK_RANK}\ngo searchmoves a1a8\n")
    )
    chesslm("uci", init=line / "sft", max_new_tokens=20)
    said = capsys.readouterr().out
    assert "raw moves" in said and said.endswith("score mate 1 pv a1a8\nbestmove a1a8\n")


def test_a_format_adds_tokens_that_reach_the_export(chesslm, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(FORMATS)
    keys = {"init": line / "base", "puzzles": line / "puzzles", "examples": 8}
    assert chesslm("traces", **keys, format="own:tagged", out="traces")["new_tokens"] == [
        "<to>",
        "<then>",
    ]
    chesslm("sft", init=line / "base", traces="traces", epochs=5, out="sft")
    chesslm("export", init="sft", out="hub")
    tokenizer = transformers.AutoTokenizer.from_pretrained("hub")
    previews = (tmp_path / "traces/preview.txt").read_text().split("\n\n")
    for example, text in zip(examples(tmp_path / "traces"), previews, strict=False):
        assert (
            tokenizer(text.removeprefix("<bos>")).input_ids
            == example["prompt"] + example["response"]
        )
        assert example["is_supervised"][:6] == [True, False, True, True, True, True]
    assert "Give it a position" in (tmp_path / "hub/README.md").read_text()
    rollouts = package.load_model("sft").attempt(package.load_puzzles(line / "puzzles")[0], 32)
    assert any("<to>" in each.response and "&lt;to&gt;" in each._repr_html_() for each in rollouts)
    for name, words in {"typo": "'z9' is not a token", "closing": "would end the trace"}.items():
        with pytest.raises(UserError, match=words):
            chesslm("traces", **keys, format=f"own:{name}", out=name)


@pytest.mark.parametrize(
    ("style", "trace", "truths"),
    [
        ("tree", "Bc4xf7+ Ke8e7 <sep> Ne5f7", [True, True, True]),
        ("tree", "Bc4xf7# <sep> Bc4c5 Ke8e7 <sep> Pa2a3 Q", [False, False, True, False]),
        ("board_notes", "e8 e7", [True, True]),  # the knight has d7
        ("board_notes", "d8 d7", [False, False, False]),
        ("reflection", "Bc4xf7+ <sep> <right>", [True]),
        ("reflection", "Pa2a3 <sep> <right>", [False]),
        ("reflection", "Pa2a3 <sep> <wrong> Pa7a6", [True]),
    ],
)
def test_statements_are_checked_by_the_rules(style, trace, truths):
    response = tokens.from_text(f"{trace} </T> Bc4xf7+ <call_env>")
    assert chess_task(style).statements(LEGAL, response) == truths


def test_notes_list_the_kings_legal_steps_by_python_chess(line):
    for puzzle in load_puzzles(line / "puzzles", "train"):
        board = board_after(puzzle.history)
        board.push(chess.Move.null())
        king = board.king(board.turn)
        steps = [m for m in board.legal_moves if m.from_square == king and not board.is_castling(m)]
        squares = [chess.square_name(king), *sorted(chess.square_name(m.to_square) for m in steps)]
        assert tokens.to_text(notes(puzzle.history)).split() == squares


def test_activations_are_transformers_hidden_states(line, pretrained):
    for folder, game, text, places in [
        (pretrained, "e4 d5 exd5", "<bos> Pe2e4 Pd7d5 Pe4xd5", [3, 6, 10]),
        (line / "base", BACK_RANK, "<bos> ... Kg8 Pf7 Pg7 Ph7 . Ke1 Ra1 =", [-1]),
    ]:
        model = package.load_model(folder)
        ids = torch.tensor([list(tokens.from_text(text))])
        theirs = to_transformers(model.module)(ids, output_hidden_states=True).hidden_states
        ours = model.activations(game)
        torch.testing.assert_close(ours[:-1], torch.cat(theirs[:-1])[:, places], atol=1e-4, rtol=0)
        last = model.module.final_norm(ours[-1])  # transformers gives its last state after this
        torch.testing.assert_close(last, theirs[-1][0, places], atol=1e-4, rtol=0)
    assert model.activations(f"{BACK_RANK} 1. Ra7 h6").shape == (3, 3, model.module.shape.width)


def test_a_probe_reads_a_planted_board_and_nothing_from_noise():
    classes = []
    for seed in range(40):
        board = chess.Board()
        for move in random_game(seed, 40):
            board.push(move)
            classes.append(classes_of(board))
    class_NS, is_scored = torch.tensor(classes), torch.arange(len(classes)) >= 1200
    boards = Boards([], class_NS, 2 * is_scored, np.zeros(0))
    torch.manual_seed(0)
    planted_NW = torch.nn.functional.one_hot(class_NS, 13).flatten(1).float()
    assert probe(planted_NW, boards)[is_scored].mean() > 0.97
    commonest = (
        (class_NS[is_scored] == class_NS[~is_scored].mode(dim=0).values).float().mean().item()
    )
    assert probe(torch.randn(len(classes), 16), boards)[is_scored].mean().item() == pytest.approx(
        commonest, abs=0.02
    )


def test_the_board_analysis_has_its_controls_and_a_plot(chesslm, line, in_this_process, tmp_path):
    result = chesslm(
        "analyze",
        analysis="board",
        init=line / "rl",
        puzzles=line / "puzzles",
        out=tmp_path / "board",
    )
    assert result["random_init"]["over_random_init"] == 0
    for stage in ("before", "after"):
        own = result[stage]
        assert own["probe_accuracy"] == own["by_layer"][own["layer"]]["accuracy"]
        gap = own["probe_accuracy"] - result["random_init"]["probe_accuracy"]
        assert own["over_random_init"] == pytest.approx(gap)
        # Every position's last token is the same, so its embedding tells nothing.
        assert own["by_layer"][0]["accuracy"] == pytest.approx(result["commonest_piece"], abs=0.01)
    table = Path(__file__).parents[3] / "docs/results/demo.csv"
    chesslm("report", input=table, analyses=tmp_path / "board", out=tmp_path / "report")
    assert (tmp_path / "report/report.html").read_text().count("random weights")


def test_a_study_runs_on_positions(chesslm, preset, in_this_process, tmp_path):
    words = ["puzzle_set.generated=90", "puzzle_set.mined=0", "budgets=[4000]", "analyses.board=*"]
    with pytest.raises(UserError, match="primary=generated"):
        chesslm("study", preset, *words, primary="generated", out=tmp_path)
    chesslm("study", preset, *words, prompt="position", primary="generated", out=tmp_path)
    assert read_json(tmp_path / "rl/100k-4k-s0/model.json")["style"] == "board_notes"
    assert not (tmp_path / "proposer").exists()
    chesslm("verify", input=tmp_path, recompute=True)
