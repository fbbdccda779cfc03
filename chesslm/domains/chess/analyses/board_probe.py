"""`analysis=board`: can a linear probe read the board from a model's hidden states?

A probe names what is on each square: nothing, or one of six pieces of the side to move or of the
other side. It is fitted by ridge regression on some of the puzzles' games, and scored on the rest.
"""

import itertools
from typing import NamedTuple

import chess
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import split_moves, split_setup
from chesslm.eval.analyze import Subject
from chesslm.eval.intervals import Figures, mean, share
from chesslm.model.activations import Reading, activations
from chesslm.model.transformer import Transformer
from chesslm.utils.errors import UserError
from chesslm.utils.seeds import seed_of

_CLASSES = 13
_POSITIONS_PER_GAME, _MOST_GAMES, _FEWEST_GAMES = 8, 2000, 10
# Of every five games, three fit the probes, one picks the layer and one gives the scores.
_FIT, _PICK, _SCORE = range(3)
_PARTS = (_FIT, _FIT, _FIT, _PICK, _SCORE)
_RIDGE = 1e-3  # of the mean variance of a state


class Boards(NamedTuple):
    """N positions, and for each of their S squares, its class."""

    readings: list[Reading]
    class_NS: Tensor
    part_N: Tensor
    game_N: np.ndarray


def board_probe(subject: Subject) -> Figures:
    boards = _boards(subject)
    is_scored = boards.part_N == _SCORE
    games = boards.game_N[is_scored.numpy()]
    commonest_S = boards.class_NS[boards.part_N == _FIT].mode(dim=0).values
    commonest_N = (boards.class_NS[is_scored] == commonest_S).float().mean(dim=1)

    with torch.random.fork_rng([]):
        torch.manual_seed(subject.settings.seed)
        untrained = Transformer(subject.model.shape).to(subject.runtime.device)
    models = {"random_init": untrained, "after": subject.model}
    if earlier := subject.earlier():
        if earlier.card.bos != subject.card.bos:
            raise UserError("before= must have the same <bos> as init=.")
        models["before"] = earlier.model

    figures: Figures = {"prompt": subject.card.prompt, "positions": int(is_scored.sum())}
    figures |= {"games": len(set(games))} | share("commonest_piece", games, commonest_N.numpy())
    best: dict[str, np.ndarray] = {}
    for name, model in models.items():
        states_LNW = activations(model, subject.runtime, boards.readings)
        right_LN = torch.stack([probe(state_NW, boards) for state_NW in states_LNW])
        layer = int(right_LN[:, boards.part_N == _PICK].mean(dim=1).argmax())
        scored_LN = right_LN[:, is_scored].numpy()
        best[name] = scored_LN[layer]
        figures[name] = {
            "by_layer": [share("accuracy", games, right_N) for right_N in scored_LN],
            "layer": layer,
            **share("probe_accuracy", games, best[name]),
            **mean("over_random_init", games, best[name] - best["random_init"]),
        }
    return figures


def probe(state_NW: Tensor, boards: Boards) -> Tensor:
    """For each position, the share of its squares that a probe of these states gets right."""
    is_fitted = boards.part_N == _FIT
    x_NW = (state_NW - state_NW[is_fitted].mean(dim=0)).double()
    y_NK = F.one_hot(boards.class_NS[is_fitted], _CLASSES).flatten(1).double()
    gram_WW = x_NW[is_fitted].T @ x_NW[is_fitted]
    penalty = _RIDGE * gram_WW.diagonal().mean().clamp(min=1e-9)  # all states may be alike
    weight_WK = torch.linalg.solve(
        gram_WW + penalty * torch.eye(len(gram_WW)), x_NW[is_fitted].T @ y_NK
    )
    guess_NS = (x_NW @ weight_WK + y_NK.mean(dim=0)).unflatten(1, (-1, _CLASSES)).argmax(dim=2)
    return (guess_NS == boards.class_NS).float().mean(dim=1)


def classes_of(board: chess.Board) -> list[int]:
    classes = [0] * len(chess.SQUARES)
    for square, piece in board.piece_map().items():
        classes[square] = piece.piece_type + len(chess.PIECE_TYPES) * (piece.color != board.turn)
    return classes


def _boards(subject: Subject) -> Boards:
    """Positions on the way to each puzzle. Pretraining leaves such games out."""
    by_game = dict(zip(subject.clusters, subject.problems, strict=True))
    games = sorted(by_game, key=lambda game: seed_of("probe", game))[:_MOST_GAMES]
    if len(games) < _FEWEST_GAMES:
        raise UserError(f"analysis=board needs puzzles from {_FEWEST_GAMES} games or more.")
    readings, classes, parts, owners = [], [], [], []
    for number, game in enumerate(games):
        setup, moves = split_setup(by_game[game].history)
        lines = list(itertools.accumulate(split_moves(moves), initial=setup))[not setup :]
        np.random.default_rng(seed_of("probe", game)).shuffle(lines)
        lines = sorted(lines[:_POSITIONS_PER_GAME], key=len)
        readings += subject.task.readings(lines)
        classes += [classes_of(board_after(line)) for line in lines]
        parts += [_PARTS[number % len(_PARTS)]] * len(lines)
        owners += [game] * len(lines)
    return Boards(readings, torch.tensor(classes), torch.tensor(parts), np.array(owners))
