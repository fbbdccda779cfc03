"""Reflection, examples by skill, a user's own format, and choosing puzzles by skill."""

from collections import Counter

import chess
import pyarrow.parquet as pq
import pytest

import chesslm as package
from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.puzzles.skill_labels import skills_of
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.tokens import from_text, to_uci
from chesslm.domains.chess.traces.exemplars import named_skill
from chesslm.domains.chess.traces.self_check import read_reflection, reflect, refutation
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl
from tests.puzzles import LEGAL, chess_task


def examples(folder):
    return pq.read_table(folder / "traces.parquet").to_pylist()


def by_id(puzzles):
    return {puzzle.id: puzzle for puzzle in load_puzzles(puzzles, "train")}


def board_after(moves):
    board = chess.Board()
    for move in to_uci(moves):
        board.push_uci(move)
    return board


def can_mate(board):
    return any(board.san(move).endswith("#") for move in board.legal_moves)


@pytest.mark.parametrize(
    ("error", "trained", "expected"),
    [
        (None, False, [("Bc4xf7+ <sep> <right> </T>", True)]),
        ("Bc4c5", False, [("Bc4c5", False), ("<sep> <wrong> </T>", True)]),
        ("Ne5d7", True, [("Ne5d7", True), ("<sep> <wrong> Ke8xd7 </T>", True)]),
    ],
)
def test_a_wrong_attempt_carries_no_loss_unless_asked(error, trained, expected):
    parts = reflect(LEGAL, error and from_text(error), trained)
    assert [(tokens.to_text(part), flag) for part, flag in parts[: len(expected)]] == expected
    response = b"".join(part for part, _ in parts)
    assert chess_task("reflection").judge(LEGAL, response).stop == "solved"


def test_a_refutation_of_a_mate_in_two_leaves_no_mate_by_python_chess(puzzles):
    checked = 0
    for puzzle in [p for p in by_id(puzzles).values() if len(p.solution) == 3][:6]:
        task, board = chess_task("answer"), board_after(puzzle.history)
        for move in list(board.legal_moves)[:8]:
            error = from_text(
                ("" if board.lan(move)[0].isupper() else "P") + board.lan(move).replace("-", "")
            )
            if board.is_castling(move) or task.reply(puzzle, error + bytes([tokens.CALL_ENV])):
                continue
            assert not can_mate(board_after(puzzle.history + error + refutation(puzzle, error)))
            checked += 1
    assert checked > 20


def test_reflection_traces_hold_the_asked_share_of_true_errors(
    chesslm, puzzles, finetuned, tmp_path
):
    chesslm(
        "traces",
        puzzles=puzzles,
        init=finetuned,
        format="reflection",
        wrong_share=0.3,
        out=tmp_path,
    )
    known, verdicts = by_id(puzzles), []
    for example in examples(tmp_path):
        attempt, claim = read_reflection(bytes(example["response"]))
        puzzle = known[example["id"]]
        assert claim == starts_right(puzzle, attempt) == example["is_supervised"][0]
        assert (attempt[-1] == tokens.MATE) == (len(puzzle.solution) == 1)  # marks tell nothing
        verdicts.append(claim)
    assert verdicts.count(False) == round(0.3 * len(known))
    chesslm("verify", input=tmp_path)


def test_an_example_has_the_named_skill_comes_from_training_and_carries_no_loss(
    chesslm, puzzles, tmp_path
):
    chesslm("traces", puzzles=puzzles, format="skill", out=tmp_path)
    known, task = by_id(puzzles), chess_task("skill")
    task.load(puzzles, "val")
    spelled = {
        bytes([0, *p.history, tokens.SEPARATOR]) + b"".join(p.solution): p for p in known.values()
    }
    shown = 0
    for example in examples(tmp_path):
        puzzle, response = known[example["id"]], bytes(example["response"])
        skill, given = named_skill(response), response[1 : response.index(tokens.END_THINK)]
        assert skill in (skills_of(puzzle) or {"plain"})
        assert example["is_supervised"][: len(given) + 2] == [True, *[False] * len(given), True]
        assert task.judge(puzzle, response).stop == "solved"
        if given:
            assert spelled[given] != puzzle and skill in (skills_of(spelled[given]) or {"plain"})
            assert task.reply(puzzle, response[:1]) == given  # RL shows what SFT did
            shown += 1
    assert 0.5 < shown / len(known) < 0.9
    chesslm("verify", input=tmp_path)


def test_a_loaded_model_is_shown_examples_too(chesslm, puzzles, pretrained, tmp_path):
    chesslm("traces", puzzles=puzzles, format="skill", examples=32, out=tmp_path / "traces")
    keys = {"batch_examples": 2, "epochs": 1, "lr": 1e-2}
    chesslm("sft", init=pretrained, traces=tmp_path / "traces", **keys, out=tmp_path / "sft")
    model, (puzzle, *_) = package.load_model(tmp_path / "sft"), package.load_puzzles(puzzles)
    rollouts = model.attempt(puzzle, samples=16, max_new_tokens=400)
    assert any(len(each._tokens) > each.sampled_tokens + 20 for each in rollouts)


def test_held_out_skills_reach_neither_sft_nor_rl(chesslm, puzzles, pretrained, tmp_path):
    known = by_id(puzzles)
    skill = Counter(s for p in known.values() for s in skills_of(p)).most_common(1)[0][0]
    allowed = {name for name, puzzle in known.items() if skill not in skills_of(puzzle)}
    chesslm(
        "traces", puzzles=puzzles, format="marked_answer", hold_out=skill, out=tmp_path / "traces"
    )
    assert {each["id"] for each in examples(tmp_path / "traces")} == allowed != set(known)
    chesslm(
        "sft",
        init=pretrained,
        traces=tmp_path / "traces",
        tokens=500,
        batch_examples=2,
        out=tmp_path / "sft",
    )
    keys = {
        "init": tmp_path / "sft",
        "puzzles": puzzles,
        "prompts": 4,
        "group_size": 2,
        "eval_puzzles": 1,
    }
    chesslm("rl", **keys, steps=12, inspect_every=1, hold_out=skill, out=tmp_path / "kept")
    assert {line["id"] for line in read_jsonl(tmp_path / "kept/rollouts.jsonl")} <= allowed
    chesslm("rl", **keys, steps=1, out=tmp_path / "seen")
    cards = [read_json(tmp_path / name / "model.json") for name in ("kept", "seen")]
    assert [card["held_out"] for card in cards] == [[skill], []]
    assert 500 <= cards[0]["sft"]["tokens"] < 800
    with pytest.raises(UserError, match="no training puzzle needs frok"):
        chesslm(
            "traces",
            puzzles=puzzles,
            format="marked_answer",
            hold_out="frok",
            out=tmp_path / "typo",
        )


def test_skill_mix_evens_out_the_combinations(chesslm, puzzles, tmp_path):
    known, commonest = by_id(puzzles), {}
    for choose in ("random", "skill_mix"):
        chesslm(
            "traces",
            puzzles=puzzles,
            format="marked_answer",
            examples=20,
            choose=choose,
            out=tmp_path / choose,
        )
        chosen = {each["id"] for each in examples(tmp_path / choose)}
        assert len(chosen) == 20
        commonest[choose] = max(Counter(skills_of(known[name]) for name in chosen).values())
    assert commonest["skill_mix"] < commonest["random"] / 1.5


def test_a_marked_answer_follows_its_mark(chesslm, puzzles, tmp_path):
    chesslm("traces", puzzles=puzzles, format="marked_answer", out=tmp_path)
    known, task = by_id(puzzles), chess_task("marked_answer")
    for marked in examples(tmp_path):
        assert marked["prompt"] == [tokens.BOS, *known[marked["id"]].history, tokens.END_THINK]
        assert task.judge(known[marked["id"]], marked["response"]).stop == "solved"
