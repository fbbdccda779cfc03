"""`analysis=skills`: accuracy as skills combine, examples by skill, and self-knowledge."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import get_args

import numpy as np

from chesslm.domains.chess.analyses.skill_mix import count_of, skill_mix
from chesslm.domains.chess.analyses.voting import self_knowledge
from chesslm.domains.chess.puzzles.motifs import RULES
from chesslm.domains.chess.puzzles.puzzle import SPLITS, Puzzle, stream_puzzles
from chesslm.domains.chess.puzzles.skill_labels import fine_skills_of, is_labelled, label_by_rule
from chesslm.domains.chess.traces.exemplars import Shown, named_skill
from chesslm.eval.analyze import Subject, solved
from chesslm.eval.intervals import Figures, mean, share
from chesslm.tasks.choosing import needs, subset

_RULE_CHECKS = 5000
Groups = dict[str, list[bool]]  # for each name, which puzzles belong


def skills(subject: Subject) -> Figures:
    models, problems = [subject, *subject.compared()], subject.problems
    sets = [subject.task.skills(puzzle) for puzzle in problems]
    strata = [(p.source, p.difficulty, len(p.solution)) for p in problems]
    held_out = {each for model in models for each in model.card.held_out}
    groups = {"all": [True] * len(problems)}
    groups |= {f"k={k}": [count_of(s) == k for s in sets] for k in sorted(set(map(count_of, sets)))}
    for combination in sorted({*held_out, *subject.settings.combinations}):
        groups[combination] = [needs(subject.task, p, combination) for p in problems]
    start = subject.before_rl() if len(models) > 1 else None
    labelled = _labelled(subject)
    return {
        "by_count": skill_mix(_accuracy(subject), sets, strata, subject.clusters),
        "by_skill": _by_group(subject, _members(sets)),
        "by_fine_skill": _by_group(subject, _members(list(map(fine_skills_of, problems)))),
        "models": {model.name: _of_model(model, groups, subject, start) for model in models},
        "rule_agreement": rule_agreement(labelled),
        "rule_agreement_on_mates": rule_agreement([p for p in labelled if "mate" in p.themes]),
    }


def _of_model(model: Subject, groups: Groups, first: Subject, start: Subject | None) -> Figures:
    """`first` is the model that the others are set against, and `start` the same before RL."""
    figures = {
        "held_out": model.card.held_out,
        "groups": _by_group(model, groups, first),
    }
    if start and (own_start := start if model is first else model.before_rl()):
        figures["groups_before_rl"] = _by_group(own_start, groups, start)
    named = exemplars(model) if model.card.style == "skill" else {}
    return figures | self_knowledge(model) | named


def _by_group(model: Subject, groups: Groups, baseline: Subject | None = None) -> Figures:
    clusters, accuracy_P, found = model.clusters, _accuracy(model), {}
    lead_P = accuracy_P - _accuracy(baseline) if baseline and baseline is not model else None
    for name, among in groups.items():
        found[name] = {"puzzles": sum(among)} | share("accuracy", clusters, accuracy_P, among)
        if lead_P is not None:
            found[name] |= mean("lead", clusters, lead_P, among)
    return found


def _members(labels: Sequence[Collection[str]]) -> Groups:
    return {name: [name in own for own in labels] for name in sorted(set().union(*labels))}


def _accuracy(model: Subject) -> np.ndarray:
    return solved(model.attempts).mean(axis=1)


def exemplars(model: Subject) -> Figures:
    """How well it names skills, and its accuracy as only the example in its context changes."""
    task, clusters = model.task, model.clusters
    true = [task.true_names(puzzle) for puzzle in model.problems]
    commonest = Counter(name for names in true for name in names).most_common(1)[0][0]
    said = [Counter(named_skill(each.tokens) for each in g.rollouts) for g in model.attempts]
    named_P = [votes.most_common(1)[0][0] in names for votes, names in zip(said, true, strict=True)]
    accuracies = {}
    for task.shown in get_args(Shown):
        groups = model.attempts if task.shown == "named" else model.attempt_again("attempts")
        accuracies[task.shown] = solved(groups).mean(axis=1)
    task.shown = "named"
    return (
        share("naming_accuracy", clusters, named_P)
        | share("naming_the_commonest", clusters, [commonest in names for names in true])
        | {
            "exemplars": {
                shown: share("accuracy", clusters, accuracy_P)
                | mean("less_none", clusters, accuracy_P - accuracies["none"])
                for shown, accuracy_P in accuracies.items()
            }
        }
    )


def rule_agreement(puzzles: Sequence[Puzzle]) -> dict[str, Figures]:
    """Each rule against Lichess's label of the same name."""
    ids, ruled, found = [p.id for p in puzzles], list(map(label_by_rule, puzzles)), {}
    for theme in RULES if puzzles else ():
        by_lichess, by_rule = [theme in p.themes for p in puzzles], [theme in x for x in ruled]
        found[theme] = (
            {"puzzles": len(puzzles), "labelled": sum(by_lichess)}
            | share("precision", ids, by_lichess, among=by_rule)
            | share("recall", ids, by_rule, among=by_lichess)
        )
    return found


def _labelled(subject: Subject) -> list[Puzzle]:
    every = (
        puzzle for split in SPLITS for puzzle in stream_puzzles(subject.settings.puzzles, split)
    )
    return subset(list(filter(is_labelled, every)), _RULE_CHECKS)
