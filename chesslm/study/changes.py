"""The keys by which a run departs from its study: a sweep's point, a named arm or an extra run."""

import difflib
import re
from typing import Any

from chesslm.config.command import dotted
from chesslm.study.settings import StudySettings
from chesslm.tasks import domains
from chesslm.train.rl import algorithms
from chesslm.utils.errors import UserError
from chesslm.utils.files import sha256_of_json

# The stages that runs may differ in, upstream first. `corpus` is any domain's pretraining data.
TRUNK = ("corpus", "pretrain")
PRETRAINING = (*TRUNK, "cooldown")
POST_TRAINING = ("traces", "sft", "rl")
SKIP_SFT = "skip_sft"
PICKED_STAGES = ("pretrain", "sft", "rl")
# Dotted keys and their values, as in {"rl.lr": 3e-4}.
Changes = dict[str, Any]
_LONGEST_VALUE = 28


def stage_of(key: str) -> str:
    """The first stage that a checked key changes."""
    section, _, name = key.partition(".")
    if section == "pick_rates":
        return name
    if key == SKIP_SFT:
        return "sft"
    return section if section in PRETRAINING + POST_TRAINING else "corpus"


def within(changes: Changes, *stages: str) -> Changes:
    return {key: value for key, value in changes.items() if stage_of(key) in stages}


def stage_keys(changes: Changes, stage: str) -> dict[str, Any]:
    """The changes to one command's own keys, under those keys' names."""
    own = within(changes, stage)
    return {key.rpartition(".")[2]: own[key] for key in own if key != SKIP_SFT and not is_pick(key)}


def is_pick(key: str) -> bool:
    return key.startswith("pick_rates.")


def label(changes: Changes) -> str:
    """As part of a name."""
    return "+".join(f"{key}={_spell(value)}" for key, value in sorted(changes.items()))


def read_changes(settings: StudySettings, where: str, nested: dict[str, Any]) -> Changes:
    """{"rl": {"lr": x}} and {"rl.lr": x} both as the latter, checked against the stages' keys."""
    changes, usual = dotted(nested), _usual(settings)
    for key in changes:
        if key not in usual:
            close = difflib.get_close_matches(key, usual, n=1)
            sections = dict.fromkeys(each.rpartition(".")[0] for each in usual if "." in each)
            raise UserError(
                f"{where}: no key {key}. It takes {SKIP_SFT}, and keys of {', '.join(sections)}."
                + (f" Did you mean {close[0]}?" if close else "")
            )
    return changes


def departures(settings: StudySettings, size_keys: Changes, changes: Changes) -> Changes:
    """A value that changes nothing names nothing, so a new axis reuses the runs already made."""
    usual = _usual(settings)
    for stage in PICKED_STAGES:
        if getattr(settings.pick_rates, stage):
            usual[f"{stage}.lr"] = None  # it is picked, and not known yet
    for key, value in stage_keys(changes, "corpus").items():
        if key not in settings.cooldown.data:  # a cooldown reads the run's own corpus
            usual[f"cooldown.data.{key}"] = value
    usual |= size_keys
    algorithm = changes.get("rl.algorithm", usual["rl.algorithm"])
    for key, value in algorithms.keys_of(algorithm).items():
        if usual[f"rl.{key}"] is None:  # left to the run's algorithm
            usual[f"rl.{key}"] = value
    found = {key: value for key, value in changes.items() if value != usual[key]}
    if found.get(SKIP_SFT) and len(unused := within(found, "traces", "sft")) > 1:
        raise UserError(f"{min(unused.keys() - {SKIP_SFT})} has no effect with {SKIP_SFT}.")
    return found


def _usual(settings: StudySettings) -> Changes:
    """Every key that a run may change, with the study's own value."""
    corpus = domains.get(settings.task).corpus.section
    late = settings.section(corpus) | settings.cooldown.data
    return {
        **{
            f"{section}.{key}": value
            for section in (corpus, "pretrain", *POST_TRAINING)
            for key, value in settings.section(section).items()
        },
        **{f"cooldown.data.{key}": value for key, value in late.items()},
        **{f"pick_rates.{stage}": None for stage in PICKED_STAGES},  # any list is a pick of its own
        SKIP_SFT: False,
    }


def _spell(value: Any) -> str:
    """A value as part of a name. One that this mangles ends in a hash, to stay distinct."""
    text = re.sub(r"[^\w.-]+", "_", str(value)).strip("_")
    if len(text) <= _LONGEST_VALUE and not re.search(r"[/\[{]", str(value)):
        return text
    return f"{text[-_LONGEST_VALUE:]}-{sha256_of_json(value)[:6]}"
