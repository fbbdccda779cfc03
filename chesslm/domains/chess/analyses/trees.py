"""`analysis=traces`: the trees that a model writes, and whether its answer follows from them."""

import contextlib
import functools
import logging
import re
import shutil
from collections.abc import Callable, Iterator, Sequence

import chess
import chess.engine
import numpy as np
from scipy import stats

from chesslm.domains.chess.analyses import TREE_COUNTS
from chesslm.domains.chess.analyses.copying import copying
from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import (
    END_THINK,
    MOVE,
    SEPARATOR,
    UNK,
    is_black_after,
    split_moves,
    to_uci,
    without_last_move,
    without_marks,
)
from chesslm.domains.chess.traces.search_tree import Line
from chesslm.eval.analyze import Subject, puzzle_means, solved, with_change
from chesslm.eval.intervals import Figures, mean, share
from chesslm.tasks.policy import RolloutGroup
from chesslm.utils.errors import UserError

Measures = dict[str, float | None]
# A game's moves so far -> each legal move's rank, from 0 for the best to 1 for the worst.
Ranker = Callable[[bytes], dict[str, float]]
_MOVES = re.compile(b"(?:%b)*" % MOVE.pattern)
_COVERED_MOVES = 4
log = logging.getLogger(__name__)


def trace_shapes(after: Subject) -> Figures:
    stages = {"before": after.earlier(), "after": after}
    trees = {name: each for name, each in stages.items() if each and each.card.style == "tree"}
    if "after" not in trees:
        raise UserError(f"analysis=traces needs a model tuned on trees, not {after.folder}.")
    with ranker(after.settings.engine, after.settings.engine_depth) as rank:
        tables = with_change({name: _measure(subject, rank) for name, subject in trees.items()})
    figures: Figures = {"has_engine": rank is not None, **{stage: {} for stage in tables}}
    for stage, table in tables.items():
        for name, values in table.items():
            is_share = stage != "change" and name not in TREE_COUNTS and not name.endswith("_cost")
            figures[stage] |= (share if is_share else mean)(name, after.clusters, values)
    return figures


def lines_of(trace: bytes) -> list[Line]:
    """As written, legal or not. A line's unreadable rest counts as one move, an illegal one."""
    lines = []
    for part in filter(None, trace.split(bytes([SEPARATOR]))):
        end = _MOVES.match(part).end()  # type: ignore[union-attr]
        rest = [bytes([UNK])] if end < len(part) else []
        lines.append((*map(without_marks, split_moves(part[:end])), *rest))
    return lines


def shape(lines: Sequence[Line]) -> Measures:
    """Of the lines' prefix tree. A node is the moves that lead to it."""
    visits = [line[:end] for line in lines for end in range(1, len(line) + 1)]
    place = {node: i for i, node in enumerate(dict.fromkeys(visits))}
    depth = max(map(len, lines), default=0)
    leaves = len(place.keys() - {node[:-1] for node in place})
    preorder = sorted(place, key=lambda node: [place[node[: i + 1]] for i in range(len(node))])
    order = [place[node] for node in preorder]
    is_in_order = order == sorted(order)  # the usual case, and much faster to tell
    tau = 1.0 if is_in_order else stats.kendalltau(order, range(len(order))).statistic
    return {
        "nodes": len(place),
        "depth": depth,
        "first_moves": sum(len(node) == 1 for node in place),
        "branching": len(place) ** (1 / depth) if depth else None,
        "leaves_per_depth": leaves / depth if depth else None,
        "revisit_rate": 1 - len(place) / len(visits) if visits else None,
        "dfs_consistency": tau if len(place) > 1 else None,
    }


def content(
    puzzle: Puzzle, lines: Sequence[Line], answer: bytes | None, rank: Ranker | None
) -> Measures:
    """How legal and how good the lines are. A line is read up to its first illegal move."""
    position = Position.after(puzzle.history)
    legal = [position.legal_prefix(b"".join(line)) for line in lines]
    illegal = sum(len(read) < len(line) for read, line in zip(legal, lines, strict=True))
    judged, targets = illegal + sum(map(len, legal)), list(puzzle.solution[::2])
    measures: Measures = {"illegal_rate": illegal / judged if judged else None}
    for k in range(1, _COVERED_MOVES + 1):
        is_covered = any(
            line[::2][:k] == targets[:k] or (k == 1 and line and starts_right(puzzle, line[0]))
            for line in legal
        )
        measures[f"coverage@{k}"] = is_covered if k <= len(targets) else None
    measures["answer_in_trace"] = without_marks(answer) in [x[0] for x in lines] if answer else None
    played = [position.legal_prefix(answer or b"")]
    for name, own, ply in (
        ("rank_ply_1", legal, 1),
        ("rank_ply_2", legal, 2),
        ("rank_answer", played, 1),
    ):
        games = {puzzle.history + b"".join(line[:ply]) for line in own if len(line) >= ply}
        ranks = [rank(without_last_move(g))[to_uci(g)[-1]] for g in games] if rank else []
        measures[name] = float(np.mean(ranks)) if ranks else None
    return measures


@contextlib.contextmanager
def ranker(command: str | None, depth: int) -> Iterator[Ranker | None]:
    if not command or not shutil.which(command):
        if command:
            log.warning(
                "engine=%s was not found, so the quality of moves is not measured.", command
            )
        yield None
        return
    with chess.engine.SimpleEngine.popen_uci(command) as engine:

        @functools.cache
        def rank(moves: bytes) -> dict[str, float]:
            board = board_after(moves).copy(stack=False)
            count = board.legal_moves.count()
            lines = engine.analyse(
                board, chess.engine.Limit(depth=depth), multipv=count, game=moves
            )
            scores = [line["score"].relative for line in lines]
            return {
                line["pv"][0].uci(): sum(other > score for other in scores) / max(1, count - 1)
                for line, score in zip(lines, scores, strict=True)
            }

        yield rank


def dependence(subject: Subject) -> dict[str, np.ndarray]:
    """Answer again after the same trace, after another puzzle's, and after none.

    The same trace is the control: sampling alone changes some answers.
    """
    task, groups = subject.task, subject.attempts
    own = [[task.first_turn(each.tokens)[0] for each in group.rollouts] for group in groups]
    closed = [[trace for trace in row if trace is not None] for row in own]
    # From a puzzle with the same side to move, or every swapped move would be plainly illegal.
    sides = [is_black_after(puzzle.history) for puzzle in subject.problems]
    swapped = [[None] * len(row) for row in own]
    for side in (0, 1):
        alike = [i for i, row in enumerate(closed) if row and sides[i] == side]
        for i, other in zip(alike, np.roll(alike, 1), strict=True):
            if i != other:
                swapped[i] = (closed[other] * len(own[i]))[: len(own[i])]

    def answers(some: Sequence[RolloutGroup]) -> np.ndarray:
        moves = [[task.first_turn(each.tokens)[1] for each in group.rollouts] for group in some]
        return np.array([[without_marks(m or b"").hex() for m in row] for row in moves])

    def is_there(traces: list[list]) -> np.ndarray:
        return np.array([[trace is not None for trace in row] for row in traces])

    table, cut = {}, [[b""] * len(row) for row in own]
    for name, traces in (("same", own), ("swapped", swapped), ("cut", cut)):
        starts = [[(trace or b"") + bytes([END_THINK]) for trace in row] for row in traces]
        again, counts_PG = subject.attempt_again("again", starts), is_there(own) & is_there(traces)
        values = {"accuracy": solved(again), "changes_answer": answers(again) != answers(groups)}
        for key, values_PG in values.items():
            means_P = np.ma.array(values_PG, float, mask=~counts_PG).mean(axis=1)
            table[f"{name}_trace_{key}"] = means_P.filled(np.nan)
    for name in ("swapped", "cut"):
        table[f"{name}_trace_cost"] = table["same_trace_accuracy"] - table[f"{name}_trace_accuracy"]
    return table


def _measure(subject: Subject, rank: Ranker | None) -> dict[str, np.ndarray]:
    """Each puzzle's mean over its rollouts that closed their trace; NaN where there is none."""

    def measures(puzzle: Puzzle, trace: bytes | None, answer: bytes | None) -> Measures:
        lines = lines_of(trace or b"")
        found = shape(lines) | content(puzzle, lines, answer, rank)
        found |= copying(puzzle, trace or b"", answer)
        return dict.fromkeys(found) | {"closed": 0} if trace is None else found | {"closed": 1}

    measured = [
        [measures(puzzle, *subject.task.first_turn(each.tokens)) for each in rollouts]
        for puzzle, _, rollouts, _ in subject.attempts
    ]
    accuracy_P = solved(subject.attempts).mean(axis=1)
    return {"accuracy": accuracy_P} | puzzle_means(measured) | dependence(subject)
