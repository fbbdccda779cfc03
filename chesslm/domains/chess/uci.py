"""`chesslm uci`: a chess model as an engine. It does not search, and ignores clocks and depths."""

import functools
import itertools
import random
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import chess

from chesslm.domains.chess.rules.pychess import material
from chesslm.domains.chess.settings import UciSettings
from chesslm.model.card import read_card
from chesslm.utils.errors import UserError

if TYPE_CHECKING:
    from chesslm.domains.chess.play import Player

# Front ends set these, and some refuse an engine that lacks them.
_IGNORED_OPTIONS = {
    **dict.fromkeys(("Hash", "Threads", "Move Overhead"), "spin default 1 min 0 max 1000000"),
    **dict.fromkeys(("Ponder", "UCI_ShowWDL"), "check default false"),
    "SyzygyPath": "string default <empty>",
}
_COMMANDS = "uci debug isready setoption register ucinewgame position go stop ponderhit quit"


def serve(settings: UciSettings) -> None:
    engine = Engine(settings)
    for line in sys.stdin:
        # The protocol says to pass over unknown words, and read the rest of the line.
        words = list(itertools.dropwhile(lambda word: word not in _COMMANDS.split(), line.split()))
        if words[:1] == ["quit"]:
            break
        for answer in engine.answer(words):
            print(answer, flush=True)


class Engine:
    def __init__(self, settings: UciSettings) -> None:
        self.settings = settings
        self.card = read_card(settings.init, settings.step)
        if self.card.domain != "chess":
            raise UserError(f"{settings.init} is a {self.card.domain} model, and plays no chess.")
        self.board: chess.Board | None = chess.Board()
        self.held: list[str] = []  # a best move that waits for `stop`
        self.games = self.moves = self.illegal = 0

    @functools.cached_property
    def player(self) -> "Player":
        """Slow to load. A front end waits for that at `isready`, but only briefly at `uci`."""
        from chesslm.domains.chess.play import Player
        from chesslm.model.runtime import Runtime

        return Player(self.settings.init, Runtime(self.settings), self.settings.step)

    def answer(self, words: list[str]) -> Iterator[str]:
        match words:
            case ["uci", *_]:
                yield f"id name chesslm {' '.join(self.settings.init.resolve().name.split())}"
                yield "id author chesslm"
                for name, kind in _IGNORED_OPTIONS.items():
                    yield f"option name {name} type {kind}"
                yield "uciok"
            case ["isready", *_]:
                _ = self.player
                yield "readyok"
            case ["ucinewgame", *_]:
                self.games += 1
            case ["position", *rest]:
                yield from self._set_position(rest)
            case ["go", *limits]:
                *notes, best = self._choose(limits)
                self.held = [best] if {"infinite", "ponder"} & {*limits} else []
                yield from notes if self.held else [*notes, best]
            case ["stop" | "ponderhit", *_]:
                yield from self.held
                self.held = []

    def _set_position(self, words: list[str]) -> Iterator[str]:
        start, _, moves = " ".join(words).partition("moves")
        try:
            is_usual = "startpos" in start
            board = chess.Board() if is_usual else chess.Board(start.removeprefix("fen"))
            for move in moves.split():
                board.push_uci(move)
            kings = [len(board.pieces(chess.KING, side)) for side in chess.COLORS]
            if kings != [1, 1] or board.was_into_check():
                raise ValueError(f"{board.fen()} needs two kings, and one in check must be to move")
            self.board = board
        except ValueError as error:
            self.board = None
            yield f"info string cannot read the position: {error}"

    def _choose(self, limits: list[str]) -> Iterator[str]:
        board, settings = self.board, self.settings
        legal = [move.uci() for move in board.legal_moves] if board else []
        named = itertools.dropwhile(lambda word: word != "searchmoves", limits)
        allowed = [word for word in named if word in legal] or legal
        if not board or not allowed:
            yield "bestmove 0000"
            return
        seed = settings.seed + self.games
        has_history = board.root().epd() == chess.Board().epd() and all(board.move_stack)
        if self.card.prompt == "history" and not has_history:
            yield "info string no history: the model reads moves, not boards, so this one is random"
            move = random.Random(f"{seed} {board.fen()}").choice(allowed)
        else:
            game = board if has_history else board.copy(stack=False)
            (raw,) = self.player.rollouts(
                game, 1, settings.temperature, settings.max_new_tokens, seed
            )
            self.moves, self.illegal = self.moves + 1, self.illegal + (raw.move is None)
            yield f"info string illegal {self.illegal} of {self.moves} raw moves; wrote {raw.text}"
            is_allowed = raw.move in allowed
            choices = [str(raw.move)] if is_allowed else self.player.move_probabilities(game)
            move = next(each for each in choices if each in allowed)
        yield f"info depth 1 score {_score(board, move)} pv {move}"
        yield f"bestmove {move}"


def _score(board: chess.Board, move: str) -> str:
    """A model has no evaluation, so this is the material that is left after its move."""
    after = board.copy(stack=False)
    after.push_uci(move)
    return "mate 1" if after.is_checkmate() else f"cp {100 * material(after, board.turn)}"
