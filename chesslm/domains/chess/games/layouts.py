"""Where games end in text that has no tags to mark their beginnings."""

import re
from typing import NamedTuple

import numpy as np

from chesslm.domains.chess.games.readers import GameEnd, breaks_in
from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.pgn import read_pgn

# Of those that fit a text equally well, the first is taken.
_GAME_ENDS: dict[str, GameEnd] = {
    "each line is a game": re.compile(rb"[\r\n]"),
    "blank lines separate its games": re.compile(rb"\n[ \t\r]*\n|\r\r"),
    "a game spans several lines": None,
}
# Data sets for language models put a semicolon before each game. In PGN, it begins a comment.
_AFTER_SEMICOLONS = {"a semicolon begins each game": re.compile(rb"[;\r\n]")}
_LEADING_SEMICOLON = re.compile(rb"(?:^(?:\xef\xbb\xbf)?|[\r\n])[ \t]*;")


class Layout(NamedTuple):
    game_end: GameEnd
    has_games: bool
    doubt: str  # if another layout fits as well, and gives other games


def find_layout(head: bytes) -> Layout:
    """The layout in which the first lines of a text make the most sense."""
    game_ends = _GAME_ENDS | (_AFTER_SEMICOLONS if _LEADING_SEMICOLON.search(head) else {})
    text, fits, games = as_array(head), {}, {}
    for meaning, game_end in game_ends.items():
        games[meaning], records, _ = read_pgn(text, True, breaks_in(text, game_end))
        fits[meaning] = records[:, tags.PLIES].sum() - np.count_nonzero(records[:, tags.FAULT])
    best, *tied = (meaning for meaning, fit in fits.items() if fit == max(fits.values()))
    if fits[best] <= 0:
        return Layout(None, False, "")
    rivals = [meaning for meaning in tied if not np.array_equal(games[meaning], games[best])]
    doubt = f"{best}, but could also mean that {rivals[-1]}" if rivals else ""
    return Layout(game_ends[best], True, doubt)
