"""Traces in any tokens, from a user's `format=` that returns a list of pieces."""

import re

from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.tokens import CALL_ENV, END_THINK, EOS, VOCABULARY, from_text
from chesslm.domains.chess.task import ChessTask, answer
from chesslm.tasks.protocol import Response

_NAME = re.compile(r"</?[^\s<>]+>")
_MOST_NEW = 256 - len(VOCABULARY)  # a token is a byte


class OwnTokensTask(ChessTask):
    @property
    def vocab_size(self) -> int:  # type: ignore[override]
        return len(self.token_names)

    def read_pieces(self, problem: Puzzle, pieces: list[tuple[str, bool]]) -> Response:
        """A name in angle brackets that is not a token yet becomes one."""
        names = (name for text, _ in pieces for name in _NAME.findall(text))
        self.new_tokens = list(dict.fromkeys([*self.token_names, *names]))[len(VOCABULARY) :]
        if len(self.new_tokens) > _MOST_NEW:
            raise ValueError(f"it may add {_MOST_NEW} tokens at most.")
        trace: Response = [(from_text(text, self.token_names), loss) for text, loss in pieces]
        if any({END_THINK, CALL_ENV, EOS}.intersection(part) for part, _ in trace):
            raise ValueError("</T>, <call_env> and <eos> would end the trace. chesslm writes them.")
        return [*trace, ([END_THINK], True), *answer(problem)]
