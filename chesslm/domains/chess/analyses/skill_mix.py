"""Skill-Mix: accuracy on puzzles that need k skills at once.

Axes: P puzzles, S skills, B strata (puzzles of one source, rating bin and length), K values of k.
"""

from collections.abc import Sequence

import numpy as np

from chesslm.eval.intervals import FEWEST_TO_RESAMPLE, Figures, resampled, share

_MOST_SKILLS = 4  # puzzles that need more are counted with these
_FEWEST_PUZZLES = 5  # to measure a skill on its own


def count_of(skills: frozenset[str]) -> int:
    return min(len(skills), _MOST_SKILLS)


def skill_mix(
    accuracy_P: np.ndarray, sets: Sequence[frozenset[str]], strata: Sequence, clusters: list[str]
) -> dict[str, Figures]:
    """For each k: accuracy, that `controlled` for the stratum, and if skills were `independent`.

    The last is known only for the `predictable` puzzles, whose accuracy is `observed`.
    """
    count_P, names = np.array(list(map(count_of, sets))), sorted(set().union(*sets))
    ks = np.unique(count_P)
    has_PS = np.array([[name in each for name in names] for each in sets], dtype=bool)
    in_PB = np.array([[own == each for each in sorted(set(strata))] for own in strata])

    def statistics(weight_P: np.ndarray) -> Figures:
        controlled_K = _controlled(accuracy_P, weight_P, in_PB, count_P[:, None] == ks)
        predicted_P = _if_independent(accuracy_P, weight_P, in_PB, has_PS)
        figures: Figures = {}
        for k, controlled in zip(ks, controlled_K, strict=True):
            among_P = (count_P == k) & np.isfinite(predicted_P) & (k > 1)
            observed, predicted = (_mean(x, weight_P, among_P) for x in (accuracy_P, predicted_P))
            figures |= {
                f"{k} controlled": controlled,
                f"{k} predictable": weight_P[among_P].sum(),
                f"{k} observed": observed,
                f"{k} independent": predicted,
                f"{k} excess": observed - predicted,
            }
        return figures

    found = {
        str(k): {"puzzles": int((count_P == k).sum())}
        | share("accuracy", clusters, accuracy_P, among=count_P == k)
        for k in ks
    }
    for key, value in resampled(clusters, statistics).items():
        k, name = key.split()
        is_unsound = name.endswith("_ci") and found[k]["puzzles"] < FEWEST_TO_RESAMPLE
        if name != "predictable_ci":
            found[k][name] = None if is_unsound else value
    return found


def _controlled(
    accuracy_P: np.ndarray, weight_P: np.ndarray, in_PB: np.ndarray, in_PK: np.ndarray
) -> np.ndarray:
    """By least squares on k and the stratum, at the strata's overall mix."""
    design, root_P = np.hstack([in_PB, in_PK]).astype(float), np.sqrt(weight_P)
    effects, _, rank, _ = np.linalg.lstsq(design * root_P[:, None], accuracy_P * root_P)
    effect_B, effect_K = np.split(effects, [in_PB.shape[1]])
    # Where k never varies within a stratum, nothing can tell its effect from the stratum's.
    is_known_K = (weight_P @ in_PK > 0) & (rank >= (weight_P @ design > 0).sum() - 1)
    return np.where(is_known_K, weight_P @ in_PB @ effect_B / weight_P.sum() + effect_K, np.nan)


def _if_independent(
    accuracy_P: np.ndarray, weight_P: np.ndarray, in_PB: np.ndarray, has_PS: np.ndarray
) -> np.ndarray:
    """A stratum's accuracy without skills, times each skill's factor where it is needed alone."""
    count_P = has_PS.sum(axis=1)
    base_B = np.array([_mean(accuracy_P, weight_P, own & (count_P == 0)) for own in in_PB.T])
    base_P, alone_PS = base_B[in_PB.argmax(axis=1)], has_PS & (count_P == 1)[:, None]
    known_SP = alone_PS.T & np.isfinite(base_P)
    factor_S = [_mean(accuracy_P, weight_P, x) / _mean(base_P, weight_P, x) for x in known_SP]
    measured_S = np.where(alone_PS.sum(axis=0) >= _FEWEST_PUZZLES, factor_S, np.nan)
    return np.minimum(1, base_P * np.where(has_PS, measured_S, 1).prod(axis=1))


def _mean(values_P: np.ndarray, weight_P: np.ndarray, among_P: np.ndarray) -> float:
    return weight_P[among_P] @ values_P[among_P] / weight_P[among_P].sum()
