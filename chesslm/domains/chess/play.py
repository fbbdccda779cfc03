"""A chess model outside any puzzle: its moves, their probabilities and its states, in any game."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import chess
import numpy as np
from torch import Tensor

from chesslm.domains.chess.move_policy import Question, move_policies
from chesslm.domains.chess.puzzles.diagram import draw_position
from chesslm.domains.chess.responses import explain, puzzle_in
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.pychess import board_after, line_of, setup_of, spell
from chesslm.domains.chess.rules.tokens import BOS, CALL_ENV, EOS, MAX_MOVE_TOKENS, MOVE
from chesslm.domains.chess.task import ChessTask
from chesslm.model.activations import activations
from chesslm.sampling.sampler import Request, sample
from chesslm.tasks.loaded import LoadedModel
from chesslm.tasks.protocol import Stop
from chesslm.tasks.shown import SideBySide, explanation_card

# As in "e4 e5 Nf3" or ["e2e4", "e7e5"], from the initial position or after a FEN; or a board.
Game = str | Sequence[str] | chess.Board
_FEN = re.compile(
    r"\s*(\S+/\S+(?:\s+[wb]\b)?(?:\s+[-KQkq]+\s+(?:-|[a-h][36])\b)?)[-\s]*(?:\d+\s+\d+\b)?"
)


class Attempt(NamedTuple):
    text: str  # all that the model wrote
    move: str | None  # in UCI; None if it wrote no legal move


class _DrawnAttempt(Attempt):
    """It unpacks as the pair that it is, and also knows the game that it answers."""

    history: bytes
    style: str
    stop: Stop  # if it wrote no legal move

    def __repr__(self) -> str:
        return repr(Attempt(*self))

    def _repr_html_(self) -> str:
        found = explain(puzzle_in(tokens.to_text(self.history)), self.text, self.stop, self.style)
        if self.move is None:
            return explanation_card(self.stop, found)
        board = draw_position(board_after(self.history), chess.Move.from_uci(self.move))
        drawing = board._replace(legend="The arrow is the model's move.")
        return explanation_card(self.move, found._replace(reason="", drawing=drawing))


class Player(LoadedModel):
    @property
    def _task(self) -> ChessTask:
        return cast(ChessTask, self._policy.task)

    def rollouts(
        self,
        game: Game = "",
        samples: int = 1,
        temperature: float = 1.0,
        max_new_tokens: int = 1024,
        seed: int = 0,
    ) -> list[Attempt]:
        """What the model writes, up to its first move. Nothing makes that move legal."""
        history = self._line(game)
        responses = self._sample(history, samples, temperature, max_new_tokens, seed)
        legal = _legal_moves(history)
        return SideBySide(self._as_attempt(history, legal, response) for response in responses)

    def move_probabilities(
        self, game: Game = "", traces: int = 0, max_new_tokens: int = 1024, seed: int = 0
    ) -> dict[str, float]:
        """Over the legal moves, in UCI, likeliest first.

        A thinking model is scored after an empty trace, or on average over `traces` sampled ones.
        """
        history = self._line(game)
        if not (legal := _legal_moves(history)):
            return {}
        thinks = traces and self._task.thinks
        responses = self._sample(history, traces, 1.0, max_new_tokens, seed) if thinks else []
        thoughts = [self._task.first_turn(response)[0] for response in responses]
        closed = [each for each in thoughts if each is not None]
        question = Question(self._prompt(history), list(legal), closed)
        chances = np.exp(move_policies(self._policy, [question])[0][0]).tolist()
        return dict(sorted(zip(legal.values(), chances, strict=True), key=lambda pair: -pair[1]))

    def activations(self, game: Game) -> Tensor:
        """(layers + 1, positions, width): a FEN's own position, and the one after each move.

        Each is the state at the last token that the model reads of that position.
        """
        setup, moves = tokens.split_setup(self._line(game))
        lines = list(itertools.accumulate(tokens.split_moves(moves), initial=setup))
        readings = self._task.readings(lines[1:] if moves and not setup else lines)
        return activations(self._policy.model, self._policy.runtime, readings)

    def _encode(self, text: str) -> tuple[Sequence[int], Sequence[int]]:
        setup, moves = tokens.split_setup(self._line(text))
        return [BOS, *self._task.as_read(setup)], list(moves)

    def _line(self, game: Game) -> bytes:
        line = spell_game(game)
        if tokens.split_setup(line)[0] and self._task.reads == "history":
            raise ValueError(
                "This model reads a game's moves from its start, so it cannot take a FEN. "
                "One trained with prompt=position can."
            )
        return line

    def _as_attempt(self, history: bytes, legal: dict[bytes, str], response: bytes) -> Attempt:
        written = self._task.first_turn(response)[1] or b""
        is_move = MOVE.fullmatch(written)
        move = legal.get(tokens.without_marks(written)) if is_move else None
        attempt = _DrawnAttempt(self._task.decode(response), move)
        has_ended = response[-1] in (CALL_ENV, EOS) or not self._task.thinks
        attempt.stop = "illegal" if is_move else "malformed" if has_ended else "truncated"
        attempt.history, attempt.style = history, self._policy.card.style
        return attempt

    def _prompt(self, history: bytes) -> list[int]:
        """Past its context, a model sees the latest whole moves that fit."""
        if self._task.reads == "position":
            return self._task.prompt_after(setup_of(board_after(history)))
        room = self._policy.card.context - MAX_MOVE_TOKENS - 1
        moves = tokens.split_moves(history)
        while sum(map(len, moves)) > room and len(moves) > 1:
            del moves[:2]
        return self._task.prompt_after(b"".join(moves))

    def _sample(
        self, history: bytes, samples: int, temperature: float, max_tokens: int, seed: int
    ) -> list[bytes]:
        def reply(response_T: np.ndarray) -> bytes | None:
            response = self._task.read(response_T)
            has_moved = self._task.first_turn(response)[1] is not None
            return None if has_moved or response[-1] in (CALL_ENV, EOS) else b""

        limit = max_tokens if self._task.thinks else MAX_MOVE_TOKENS + 1
        request = Request(self._prompt(history), [()] * samples, (seed, *history), reply)
        model, runtime = self._policy.model, self._policy.runtime
        (group,) = sample(model, runtime, [request], limit, temperature, self._task.pause_tokens)
        return [bytes(rollout.tokens) for rollout in group]


def spell_game(game: Game) -> bytes:
    """A board needs none of the compiled rules, so the UCI player never waits for them."""
    if isinstance(game, chess.Board):
        return line_of(game)
    text = game if isinstance(game, str) else " ".join(game)
    fen = _FEN.match(text)
    start = Position.from_fen(fen[1]) if fen else Position()
    words = text[fen.end() if fen else 0 :].replace(".", ". ").split()
    moves = start.spell([word for word in words if not word.endswith(".")])
    return moves if start == Position() else start.setup() + moves


def _legal_moves(history: bytes) -> dict[bytes, str]:
    board = board_after(history)
    spelt = {tokens.from_text(spell(board, move)): move.uci() for move in board.legal_moves}
    return {tokens.without_marks(written): move for written, move in spelt.items()}
