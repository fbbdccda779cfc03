"""A puzzle's skills. Fine skills are Lichess's themes; compound ones group those that overlap."""

import functools
import re

import chess

from chesslm.domains.chess.puzzles.motifs import themes_by_rule
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.pychess import board_after

# Every other theme that ends in Mate is a mating_pattern, and any left over is `other`.
COMPOUNDS = {
    "double_attack": "fork discoveredAttack discoveredCheck doubleCheck",
    "pin": "pin skewer xRayAttack",
    "sacrifice": "sacrifice attraction deflection clearance interference capturingDefender",
    "king_attack": "kingsideAttack queensideAttack attackingF2F7 exposedKing",
    "pawn_play": "advancedPawn promotion underPromotion enPassant",
    "quiet_play": "quietMove defensiveMove zugzwang intermezzo castling",
    "capture": "hangingPiece trappedPiece",
}
_COMPOUND_OF = {theme: name for name, themes in COMPOUNDS.items() for theme in themes.split()}
# Length, phase, what is won and who played: none says how the puzzle is solved.
_NO_SKILL = re.compile(
    r"oneMove|short|long|veryLong|mateIn\d+|opening|middlegame|endgame|\w+Endgame"
    r"|mate|crushing|advantage|equality|winsMaterial|master|masterVsMaster|superGM"
)


def fine_skills_of(puzzle: Puzzle) -> list[str]:
    """Lichess's labels where there are any, and otherwise the rules'."""
    if is_labelled(puzzle):
        return [theme for theme in puzzle.themes if not _NO_SKILL.fullmatch(theme)]
    return label_by_rule(puzzle)


@functools.lru_cache(maxsize=1 << 18)
def skills_of(puzzle: Puzzle) -> frozenset[str]:
    return frozenset(
        _COMPOUND_OF.get(theme, "mating_pattern" if theme.endswith("Mate") else "other")
        for theme in fine_skills_of(puzzle)
    )


def is_labelled(puzzle: Puzzle) -> bool:
    """An EPD's `dm` gives only the themes that say it is a mate, and those are no labelling."""
    themes = (theme for theme in puzzle.themes if not re.fullmatch(r"mate(In\d+)?", theme))
    return puzzle.source in ("lichess", "test_table") and any(themes)


def label_by_rule(puzzle: Puzzle) -> list[str]:
    line = [chess.Move.from_uci(move) for move in puzzle.solution_in_uci()]
    return themes_by_rule(board_after(puzzle.history), line)
