"""Choosing some of a table's puzzles: at random, by rating mix, or with themes balanced."""

import bisect
import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from chesslm.data.tables import Row
from chesslm.domains.chess.puzzles.puzzle import RATING_EDGES
from chesslm.domains.chess.puzzles.rows import moves_of, rating_of, themes_of
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)


def apportion(total: int, shares: list[float]) -> list[int]:
    """Whole numbers in these proportions that add up to `total`."""
    edges = np.round(np.cumsum([0, *shares]) / sum(shares) * total)
    return np.diff(edges).astype(int).tolist()


def choose(rows: Iterable[tuple[int, Row]], keep: int, settings: PuzzlesSettings) -> set[int]:
    """The numbers of at most `keep` of the numbered rows."""
    # Rows with the same themes and length are alike here, so each holds only its kind's number.
    kinds: dict[tuple[tuple[str, ...], int], int] = {}
    bins: dict[int, array] = defaultdict(lambda: array("i"))
    for number, row in rows:
        kind = (tuple(themes_of(row)) or ("",), len(moves_of(row)))
        rating_bin = bisect.bisect_left(RATING_EDGES, rating_of(row) or 0) - 1
        members = bins[rating_bin if settings.rating_shares else 0]
        members.extend([number, kinds.setdefault(kind, len(kinds))])
    if settings.balance_themes and kinds and all(themes == ("",) for themes, _ in kinds):
        raise UserError("balance_themes needs a Themes column.")
    random, chosen = np.random.default_rng(settings.seed), set()
    for rating_bin, quota in enumerate(apportion(keep, settings.rating_shares or [1])):
        numbers, kind_of = random.permutation(np.array(bins[rating_bin]).reshape(-1, 2)).T
        if settings.rating_shares and len(numbers) < quota:
            log.warning("Bin B%d has %d puzzles, not %d.", rating_bin + 1, len(numbers), quota)
        if settings.balance_themes and len(numbers) > quota:
            numbers = numbers[_balance(kind_of, list(kinds), quota)]
        chosen.update(numbers[:quota].tolist())
    return chosen


def _balance(
    kind_of: np.ndarray, kinds: list[tuple[tuple[str, ...], int]], quota: int
) -> list[int]:
    """Again and again, take a puzzle of the rarest theme so far, in its rarest length so far."""
    stock: dict[str, dict[int, array]] = defaultdict(lambda: defaultdict(lambda: array("i")))
    for index, kind in enumerate(kind_of):
        themes, length = kinds[kind]
        for theme in themes:
            stock[theme][length].append(index)
    theme_counts: Counter[str] = Counter()
    length_counts: Counter[int] = Counter()
    taken: dict[int, None] = {}
    while len(taken) < quota:
        theme = min(stock, key=theme_counts.__getitem__)
        length = min(stock[theme], key=length_counts.__getitem__)
        index = stock[theme][length].pop()
        if not stock[theme][length]:
            del stock[theme][length]
        if not stock[theme]:
            del stock[theme]
        if index not in taken:
            taken[index] = None
            theme_counts.update(kinds[kind_of[index]][0])
            length_counts[length] += 1
    return list(taken)
