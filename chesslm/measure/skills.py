"""`analysis=skills`: accuracy as skills combine, examples by skill, and self-knowledge."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import get_args

import numpy as np

from chesslm.data.motifs import RULES
from chesslm.data.puzzle_set import SPLITS, Puzzle, stream_puzzles
from chesslm.data.skills import fine_skills_of, is_labelled, label_by_rule
from chesslm.measure.analyze import Subject, difficulty, others, solved
from chesslm.measure.estimates import Figures, mean, resampled, share
from chesslm.measure.voting import self_knowledge
from chesslm.tasks.chess_exemplars import Shown, named_skill
from chesslm.tasks.choosing import needs
from chesslm.tasks.episodes import subset

_MOST_SKILLS = 4  # puzzles that need more are counted with these
_FEWEST_PUZZLES = 5  # to measure a skill on its own
_RULE_CHECKS = 5000


def skills(subject: Subject) -> Figures:
    rivals, problems, clusters = others(subject), subject.problems, subject.clusters
    sets = [subject.task.skills(puzzle) for puzzle in problems]
    strata = [(p.source, difficulty(subject, p), len(p.solution)) for p in problems]
    held_out = {each for model in (subject, *rivals) for each in model.card.get("held_out", [])}
    groups = {"all": [True] * len(problems)}
    groups |= {f"k={k}": [_count(s) == k for s in sets] for k in sorted(set(map(_count, sets)))}
    for combination in sorted({*held_out, *subject.settings.combinations}):
        groups[combination] = [needs(subject.task, p, combination) for p in problems]
    fine = [fine_skills_of(puzzle) for puzzle in problems]
    own_P = solved(subject.attempts).mean(axis=1)

    def accuracy(accuracy_P: np.ndarray, chosen: Sequence[bool]) -> Figures:
        cases = list(compress(zip(clusters, accuracy_P, strict=True), chosen))
        return {"puzzles": len(cases)} | share("accuracy", cases)

    def by_group(model: Subject, first: Subject) -> Figures:
        accuracy_P, first_P = (solved(each.attempts).mean(axis=1) for each in (model, first))
        leads = list(zip(clusters, accuracy_P - first_P, strict=True))
        return {
            name: accuracy(accuracy_P, chosen)
            | ({} if model is first else mean("lead", compress(leads, chosen)))
            for name, chosen in groups.items()
        }

    def of_model(model: Subject) -> Figures:
        figures = {"held_out": model.card.get("held_out", []), "groups": by_group(model, subject)}
        if start and (own_start := start if model is subject else model.before_rl()):
            figures["groups_before_rl"] = by_group(own_start, start)
        named = exemplars(model) if model.card["style"] == "skill" else {}
        return figures | self_knowledge(model) | named

    start, labelled = subject.before_rl() if rivals else None, _labelled(subject)
    return {
        "by_count": skill_mix(own_P, sets, strata, clusters),
        **{
            key: {
                name: accuracy(own_P, [name in s for s in labels])
                for name in sorted(set().union(*labels))
            }
            for key, labels in (("by_skill", sets), ("by_fine_skill", fine))
        },
        "models": {model.name: of_model(model) for model in (subject, *rivals)},
        "rule_agreement": rule_agreement(labelled),
        "rule_agreement_on_mates": rule_agreement([p for p in labelled if "mate" in p.themes]),
    }


def skill_mix(
    accuracy_P: np.ndarray,
    sets: Sequence[frozenset[str]],
    strata: Sequence,
    clusters: Sequence[str],
) -> dict[str, Figures]:
    """Accuracy on puzzles of k skills: as it is, `controlled`, and if skills were independent.

    `controlled` is by least squares on k and the stratum, at the strata's overall mix. Under
    independence a stratum's accuracy without skills is multiplied by a factor for each skill, taken
    from the puzzles that need it alone. That gives a figure only for the `predictable` puzzles,
    whose accuracy is `observed`; `excess` is the difference.
    """
    count_P, names = np.array([_count(each) for each in sets]), sorted(set().union(*sets))
    ks = np.unique(count_P)
    has_PS = np.array([[name in each for name in names] for each in sets], dtype=bool)
    in_stratum_PB = np.array([[own == each for each in sorted(set(strata))] for own in strata])
    design = np.hstack([in_stratum_PB, count_P[:, None] == ks]).astype(float)
    alone_PS = has_PS & (count_P == 1)[:, None]
    is_measured_S = alone_PS.sum(axis=0) >= _FEWEST_PUZZLES

    def statistics(weight_P: np.ndarray) -> Figures:
        def average(values_P: np.ndarray, among_P: np.ndarray) -> float:
            return weight_P[among_P] @ values_P[among_P] / weight_P[among_P].sum()

        root_P = np.sqrt(weight_P)
        effects, _, rank, _ = np.linalg.lstsq(design * root_P[:, None], accuracy_P * root_P)
        is_present = weight_P @ design > 0
        # Where k never varies within a stratum, nothing can tell its effect from the stratum's.
        effects[-len(ks) :][~is_present[-len(ks) :] | (rank < is_present.sum() - 1)] = np.nan
        typical = weight_P @ in_stratum_PB @ effects[: -len(ks)] / weight_P.sum()
        bases = [average(accuracy_P, each & (count_P == 0)) for each in in_stratum_PB.T]
        base_P = np.array(bases)[in_stratum_PB.argmax(axis=1)]
        known_PS = alone_PS & np.isfinite(base_P)[:, None]
        factor_S = np.array([average(accuracy_P, x) / average(base_P, x) for x in known_PS.T])
        factors_PS = np.where(has_PS, np.where(is_measured_S, factor_S, np.nan), 1)
        predicted_P = np.minimum(1, base_P * factors_PS.prod(axis=1))
        figures: Figures = {}
        for k, effect in zip(ks, effects[-len(ks) :], strict=True):
            predictable_P = (count_P == k) & np.isfinite(predicted_P) & (k > 1)
            figures |= {
                f"{k} controlled": typical + effect,
                f"{k} predictable": weight_P[predictable_P].sum(),
                f"{k} observed": average(accuracy_P, predictable_P),
                f"{k} independent": average(predicted_P, predictable_P),
                f"{k} excess": average(accuracy_P - predicted_P, predictable_P),
            }
        return figures

    fitted, cases = resampled(clusters, statistics), list(zip(clusters, accuracy_P, strict=True))
    return {
        str(k): {"puzzles": int((count_P == k).sum())}
        | share("accuracy", compress(cases, count_P == k))
        | {
            key.split()[1]: value
            for key, value in fitted.items()
            if key.split()[0] == str(k) and "predictable_ci" not in key
        }
        for k in ks
    }


def exemplars(model: Subject) -> Figures:
    """How well it names skills, and its accuracy as only the example in its context changes."""
    task, clusters = model.task, model.clusters
    true = [task.true_names(puzzle) for puzzle in model.problems]
    commonest = Counter(name for names in true for name in names).most_common(1)[0][0]
    said = [Counter(named_skill(each.tokens) for each in g.rollouts) for g in model.attempts]
    named_P = [votes.most_common(1)[0][0] in names for votes, names in zip(said, true, strict=True)]
    accuracies = {}
    for task.shown in get_args(Shown):
        groups = model.attempts if task.shown == "named" else model.attempt("attempts")
        accuracies[task.shown] = solved(groups).mean(axis=1)
    task.shown = "named"
    return (
        share("naming_accuracy", zip(clusters, named_P, strict=True))
        | share("naming_the_commonest", zip(clusters, (commonest in x for x in true), strict=True))
        | {
            "exemplars": {
                shown: share("accuracy", zip(clusters, accuracy_P, strict=True))
                | mean("less_none", zip(clusters, accuracy_P - accuracies["none"], strict=True))
                for shown, accuracy_P in accuracies.items()
            }
        }
    )


def rule_agreement(puzzles: Sequence[Puzzle]) -> dict[str, Figures]:
    """Each rule against Lichess's label of the same name."""
    pairs = [(puzzle, label_by_rule(puzzle)) for puzzle in puzzles]
    return {
        theme: {"puzzles": len(puzzles), "labelled": sum(theme in p.themes for p in puzzles)}
        | share("precision", ((p.id, theme in p.themes) for p, ruled in pairs if theme in ruled))
        | share("recall", ((p.id, theme in ruled) for p, ruled in pairs if theme in p.themes))
        for theme in (RULES if puzzles else ())
    }


def _labelled(subject: Subject) -> list[Puzzle]:
    every = (
        puzzle for split in SPLITS for puzzle in stream_puzzles(subject.settings.puzzles, split)
    )
    return subset(list(filter(is_labelled, every)), _RULE_CHECKS)


def _count(skills: frozenset[str]) -> int:
    return min(len(skills), _MOST_SKILLS)
