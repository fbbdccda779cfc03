"""A study takes each stage's keys under that stage's name, apart from those that it sets itself."""

import dataclasses

from chesslm import stages
from chesslm.config.command import Command, dotted
from chesslm.config.fields import Keys
from chesslm.study.settings import StudySettings
from chesslm.tasks import domains
from chesslm.utils.errors import UserError

_STAGES = ("pretrain", "traces", "sft", "rl", "eval", "analyze")
_SET_BY_THE_STUDY = {
    "corpus": ("out", "seed", "prompt"),
    "pretrain": (
        "out",
        "seed",
        "games",
        "init",
        "model",
        "tokens",
        "tuned_for",
        "target_loss",
        "lr_from",
    ),
    "traces": ("out", "seed", "init", "puzzles"),
    "sft": ("out", "seed", "init", "traces", "lr_from"),
    "rl": ("out", "seed", "init", "puzzles", "lr_from"),
    "eval": ("out", "init", "compare", "puzzles", "split", "step"),
    "analyze": ("out", "init", "puzzles", "split", "analysis", "compare"),
}
# The study's own key for some of those.
_INSTEAD = {
    "seed": "seed",
    "prompt": "prompt",
    "split": "split",
    "model": "sizes",
    "tokens": "budgets",
    "tuned_for": "trunks_tuned_for",
    "target_loss": "target_losses",
    "lr_from": "pick_rates",
    "analysis": "analyses",
}


def study_command() -> Command:
    command = stages.core_command("study", StudySettings, "study.launch:study")
    return dataclasses.replace(command, sections=stage_sections())


def stage_sections() -> dict[str, Command]:
    data = {command.section: command for command in domains.data_commands()}
    return {**data, **{name: stages.table()[name] for name in _STAGES}}


def _own_keys(section: str) -> tuple[str, ...]:
    return _SET_BY_THE_STUDY.get(section, ("out", "seed"))


def without_own_keys(keys: Keys) -> Keys:
    return keys | {
        name: {key: value for key, value in keys[name].items() if key not in _own_keys(name)}
        for name in stage_sections()
    }


def refuse_unused(keys: Keys, given: Keys) -> None:
    """A key that the study would not obey is refused, whatever its value."""
    for name, command in stage_sections().items():
        if not isinstance(keys[name], dict):
            raise UserError(f"{name}= is a group of keys: write {name}.KEY=VALUE.")
        for key in keys[name].keys() & _own_keys(name):
            advice = f"Give {_INSTEAD[key]}= instead." if key in _INSTEAD else "Leave it out."
            raise UserError(f"{name}.{key}: a study sets {command.name}'s {key}= itself. {advice}")
    is_set = keys["trunk_share"] or keys["target_losses"]
    if is_set and "cooldown_share" in given.get("pretrain", {}):
        raise UserError(
            "pretrain.cooldown_share needs trunk_share=0 and no target_losses. "
            "Otherwise trunk_share sets it."
        )
    prompts = domains.get(str(keys["task"])).prompt_usage
    if given.get("prompt") == "position" and "position" not in prompts:
        raise UserError(f"task={keys['task']} has no prompt=position.")
    _refuse_epochs_beside_tokens(dotted(given), keys["sft"]["tokens"])


def _refuse_epochs_beside_tokens(given: Keys, studys_tokens: int | None) -> None:
    """A preset may set `sft.tokens`, which would leave a sweep over epochs with equal runs."""
    for key, epochs in given.items():
        beside = key.removesuffix("epochs") + "tokens"
        if key.endswith("sft.epochs") and epochs and given.get(beside, studys_tokens):
            raise UserError(f"{key} has no effect while sft.tokens is set. Make one of them null.")
