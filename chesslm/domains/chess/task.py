"""Chess puzzles as a task: the prompt, the scripted opponent and the verdict.

The model's style decides how it answers, with a = its move and o = the reply:

    base           <bos> history                 a1 o1 a2
    marked_answer  <bos> history </T>            a1 <call_env> o1 a2 <call_env>
    tree           <bos> history <T> trace </T>  a1 <call_env> o1 a2 <call_env>

`answer` is `marked_answer` without its mark, for stored and imported models.
With `prompt=position`, the position's set-up takes the place of the history.
Each module of `traces/` writes one kind of trace.
"""

import itertools
import logging
import math
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from chesslm.domains.chess.judging import (
    chance,
    chance_of_naming,
    checks_if_any,
    judge_move,
    legal_moves_at,
    right_moves,
    safe_checks_if_any,
)
from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.puzzles.puzzle import Puzzle, load_puzzles
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.keys import KeySet, joined
from chesslm.domains.chess.rules.position import Position, as_setup
from chesslm.domains.chess.rules.tokens import BOS, CALL_ENV, CHECK, END_THINK, EOS, THINK
from chesslm.tasks.protocol import Answers, Difficulty, Outcome, Response, Task
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.errors import UserError

# A base model cannot call the environment, so its move ends as soon as it is whole: for a pawn
# on a last rank, that is after the promotion.
_LAST_RANKS = re.escape(bytes(9 + square for square in range(64) if square % 8 in (0, 7)))
_WHOLE_MOVE = re.compile(
    rb"\x08.\x49?[%b]..|(?!\x08.\x49?[%b])[\x03-\x08].\x49?[\x09-\x48]|[\x4d\x4e]"
    % (_LAST_RANKS, _LAST_RANKS),
    re.DOTALL,
)
log = logging.getLogger(__name__)


class ChessTask(Task):
    """A model that thinks between <T> and </T>, and then plays."""

    vocab_size = tokens.PAPER_VOCAB_SIZE
    pause_tokens: Collection[int] = (CALL_ENV, EOS)
    thinks = True
    is_base = False

    def load(self, folder: Path, split: str) -> list[Puzzle]:
        split = "train" if split == "sft" else split
        puzzles = load_puzzles(folder, split)
        if self.reads == "position":
            return _clear_of_held_out(puzzles, folder) if split == "train" else puzzles
        readable = list(filter(self.can_read, puzzles))
        if lacking := len(puzzles) - len(readable):
            text = (
                f"{lacking:,} of the {len(puzzles):,} {split} puzzles of {folder} lack their game"
            )
            if not readable:
                raise UserError(f"{text}. They need a model with prompt=position.")
            log.warning("Warning: %s. A model that reads histories leaves them out.", text)
        return readable

    def can_read(self, problem: Puzzle) -> bool:
        return self.reads == "position" or problem.has_history

    def images(self, problem: Puzzle) -> list[Puzzle]:
        return problem.images() if self.reads == "position" else [problem]

    @property
    def token_names(self) -> list[str]:
        return [*tokens.VOCABULARY, *self.new_tokens]

    def prompt(self, problem: Puzzle) -> list[int]:
        return self.prompt_after(problem.history)

    def prompt_after(self, history: bytes) -> list[int]:
        return [*self._opening(history), *([THINK] if self.thinks else [])]

    def _opening(self, history: bytes) -> list[int]:
        shown = self.as_read(history)
        return [BOS, *shown] if self.has_bos or not shown else [*shown]  # it cannot be empty

    def as_read(self, history: bytes) -> bytes:
        return as_setup(history) if self.reads == "position" else history

    def readings(self, lines: Sequence[bytes]) -> list[tuple[list[int], list[int]]]:
        """For ever longer starts of one line: what the model reads, and where each ends in that."""
        texts = list(map(self._opening, lines))
        if self.reads == "position":
            return [(text, [len(text) - 1]) for text in texts]
        return [(texts[-1], [len(text) - 1 for text in texts])]

    def answer_tokens(self, problem: Puzzle) -> int:
        calls = 0 if self.is_base else len(problem.solution) // 2 + 1
        return self.thinks + sum(map(len, problem.solution)) + calls

    def token_limit(self, problem: Puzzle) -> float:
        return math.inf if self.thinks else (tokens.MAX_MOVE_TOKENS + 1) * len(problem.solution)

    def read(self, response_T: np.ndarray) -> bytes:
        return response_T.astype(np.uint8).tobytes()

    def reply(self, problem: Puzzle, response: Sequence[int]) -> bytes | None:
        return self._referee(problem, bytes(response))[1]

    def judge(self, problem: Puzzle, response: Sequence[int]) -> Outcome:
        return self._referee(problem, bytes(response))[0]

    def _referee(self, puzzle: Puzzle, response: bytes) -> tuple[Outcome, bytes | None]:
        """The outcome if the response ended here, and what the environment says next."""
        if self.thinks:
            trace, closed, response = response.partition(bytes([END_THINK]))
            if CALL_ENV in trace or EOS in trace:
                return Outcome("malformed", 0.0), None
            if not closed:
                return Outcome("truncated", 0.0), b""
        for ply in range(0, len(puzzle.solution), 2):
            progress = ply / (len(puzzle.solution) + 1)
            move, rest = self._next_move(response)
            if rest is None:
                if EOS in move or len(move) > tokens.MAX_MOVE_TOKENS:
                    return Outcome("malformed", progress), None
                return Outcome("truncated", progress), b""
            stop = judge_move(puzzle, ply, move)
            if stop is not None:
                return Outcome(stop, 1.0 if stop == "solved" else progress), None
            reply = puzzle.solution[ply + 1]
            if self.is_base and puzzle.solution[ply][-1] == CHECK:
                reply = bytes([CHECK]) + reply
            if not rest:
                return Outcome("truncated", (ply + 2) / (len(puzzle.solution) + 1)), reply
            response = rest[len(reply) :]
        raise ValueError(f"Puzzle {puzzle.id} does not end with the solver's move.")

    def _next_move(self, response: bytes) -> tuple[bytes, bytes | None]:
        """The model's move, and what follows its turn (None while the turn is open)."""
        if self.is_base:
            match = _WHOLE_MOVE.match(response)
            return (match[0], response[match.end() :]) if match else (response, None)
        move, called, rest = response.partition(bytes([CALL_ENV]))
        return move, rest if called else None

    def first_turn(self, response: Sequence[int]) -> tuple[bytes | None, bytes | None]:
        """The trace and the first move as written, each None if the response never finished it."""
        trace, rest = b"", bytes(response)
        if self.thinks:
            trace, closed, rest = rest.partition(bytes([END_THINK]))
            if not closed or CALL_ENV in trace or EOS in trace:
                return None, None
        move, after = self._next_move(rest)
        return trace, None if after is None else move

    def demonstrate(self, problems: list[Puzzle], settings: TracesSettings) -> Iterable[Response]:
        return map(answer, problems)

    def read_trace(self, problem: Puzzle, text: str) -> Response:
        """Each line of `text` is a line of moves from the puzzle's position."""
        start = Position.after(problem.history)
        lines = filter(None, map(str.split, text.splitlines()))
        return after_thinking(problem, list(map(start.spell, lines)))

    def difficulty(self, problem: Puzzle) -> Difficulty:
        rating = math.nan if problem.rating is None else problem.rating
        return Difficulty(rating, len(problem.solution))

    def skills(self, problem: Puzzle) -> frozenset[str]:
        from chesslm.domains.chess.puzzles import skill_labels  # python-chess is slow to import

        return skill_labels.skills_of(problem)

    def labels(self, problem: Puzzle) -> dict[str, Sequence[str]]:
        bins = [problem.rating_bin] if problem.rating_bin else []
        return {"source": [problem.source], "rating_bin": bins, "theme": problem.themes}

    def cluster(self, problem: Puzzle) -> str:
        return f"{problem.game % 2**64:016x}"

    def baselines(self, problem: Puzzle) -> dict[str, float]:
        return {
            "random_legal_move": chance(problem, legal_moves_at),
            "random_check": chance(problem, checks_if_any),
            "safe_check": chance(problem, safe_checks_if_any),
        }

    def answers(self, problem: Puzzle) -> Answers:
        """A piece and a target square. Whoever names them is told only the side to move."""
        names = dict.fromkeys(map(tokens.piece_and_target, right_moves(problem, 0)))
        side = "black" if tokens.is_black_after(problem.history) else "white"
        return Answers({name: chance_of_naming(problem, name) for name in names}, side)

    def decode(self, ids: Sequence[int]) -> str:
        return tokens.to_text(bytes(ids), self.token_names)


class AnswerTask(ChessTask):
    """A model that plays at once."""

    thinks = False


class MarkedAnswerTask(AnswerTask):
    """It is told where the history ends, so it need not guess whether the last move was its own."""

    def prompt_after(self, history: bytes) -> list[int]:
        return [*super().prompt_after(history), END_THINK]


class BaseModelTask(AnswerTask):
    """A pretrained model. It cannot call the environment, which so looks at every token."""

    pause_tokens = range(ChessTask.vocab_size)
    is_base = True


def _clear_of_held_out(puzzles: list[Puzzle], folder: Path) -> list[Puzzle]:
    """A set that an earlier release made may hold images of its own val and test puzzles."""
    lines = joined([puzzle.history + b"".join(puzzle.solution) for puzzle in puzzles])
    leaks = KeySet(held_out_keys(folder, "position")).reached_by(*lines)
    return list(itertools.compress(puzzles, ~leaks))


def answer(puzzle: Puzzle) -> Response:
    """The true solution. The opponent's replies are not the model's to learn."""
    turns = [
        (move, False) if ply % 2 else (move + bytes([CALL_ENV]), True)
        for ply, move in enumerate(puzzle.solution)
    ]
    return [*turns, (bytes([EOS]), True)]


def after_thinking(puzzle: Puzzle, lines: Iterable[bytes]) -> Response:
    return [(bytes([tokens.SEPARATOR]).join(lines) + bytes([END_THINK]), True), *answer(puzzle)]
