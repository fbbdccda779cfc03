"""Folders that earlier releases wrote, in today's shape. No other file knows of them.

Nothing here reads today's defaults, so changing one cannot change what a stored folder means.
A new key needs an entry in `old_defaults.yaml`, with the value that gives the old behaviour.

Releases 0.1.0, 0.2.0 and 0.3.0 wrote versions 1, 2 and 5. Versions 3 and 4 are in no release.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

Stored = dict[str, Any]
FORMAT_VERSION = 5

# What only a folder that already has it may go on with.
RETIRED_PRESETS = ("quick", "laptop", "reflection", "skills")
RETIRED_FORMATS = {"answer": "marked_answer"}

_SECTIONS = {"corpus": "games", "puzzle_set": "puzzles"} | {
    name: name
    for name in ("text", "problems", "pretrain", "traces", "sft", "rl", "eval", "analyze")
}
_NULL_MEANT_ZERO = ("full_lr_groups", "new_token_spread")
_RECIPE_KEYS = {
    "pretrain": ("batch_tokens", "warmup_tokens"),
    "sft": ("batch_examples", "warmup_share"),
    "rl": ("prompts", "warmup_steps"),
}
# Version 1 had one RL algorithm, whose values it spelt out.
_GRPO = {
    "advantage": "standardised",
    "policy_loss": "clipped",
    "ratio": "token",
    "clip": 0.2,
    "loss_average": "token",
    "dynamic_sampling": False,
    "mini_batches": 1,
}


@functools.cache
def _old_defaults() -> dict[str, Stored]:
    return yaml.safe_load(Path(__file__).with_name("old_defaults.yaml").read_bytes())


def _whole(command: str, keys: Stored) -> Stored:
    keys = _old_defaults().get(command, {}) | keys
    if keys.get("fetch_missing") is False:  # it fetched all the same, if there was no history=
        keys["fetch_missing"] = None
    return keys | {key: keys[key] or 0 for key in _NULL_MEANT_ZERO if key in keys}


def config(stored: Stored, manifest: Mapping[str, Any]) -> Stored:
    """A folder's keys, from its `config.yaml` or its manifest."""
    kind, version = manifest["kind"], manifest["format_version"]
    if version == FORMAT_VERSION:
        return stored
    keys = _whole(kind, _GRPO | stored if kind == "rl" else stored)
    # A branch did not take its trunk's.
    if kind == "pretrain" and manifest["inputs"]["init"] and version < 4:
        keys["warmup_tokens"] = keys["warmup_tokens"] or 0
    if kind != "study":
        return keys
    keys |= {section: _whole(command, keys[section]) for section, command in _SECTIONS.items()}
    del keys["corpus"]["prompt"], keys["eval"]["compare"]  # a study sets these
    keys["pick_rates"] = {"pretrain": [], "widen": 0} | keys["pick_rates"]
    if version == 1:  # null leaves them to the algorithm, so that another can be swept
        keys["rl"] |= {key: None for key, value in _GRPO.items() if keys["rl"][key] == value}
    return keys


def manifest(stored: Stored) -> Stored:
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    added = {"code_history": [{"code": stored["code"], "first_step": 1}], "stamps": {}}
    return added | stored | {"settings": config(stored["settings"], stored)}


def result(stored: Stored, manifest: Mapping[str, Any]) -> Stored:
    if manifest["format_version"] == FORMAT_VERSION:
        return stored
    kind, settings = manifest["kind"], manifest["settings"]
    if kind in _RECIPE_KEYS and "recipe" not in stored:
        stored = {"recipe": _recipe(kind, settings, stored)} | stored
    if kind == "games":
        return {"prompt": "history"} | stored
    if kind == "pretrain":
        return {"lr": settings["lr"], "trouble": {}, "prompt": "history"} | stored
    if kind == "sft":
        return {"trouble": {}} | stored
    if kind == "study":
        return {"trouble": {}, "questions": {}} | stored
    if kind == "rl":
        limit = {"max_new_tokens": settings["max_new_tokens"]}
        return {"trouble": {}} | stored | {"curve": [limit | each for each in stored["curve"]]}
    if kind == "traces":
        return {"prompt": "history", "new_tokens": []} | _with_domain(stored)
    if kind == "fit":
        return {"margin": 0.02, "questions": {}} | stored
    return stored


def _recipe(kind: str, settings: Stored, result: Stored) -> Stored:
    used = {key: settings[key] for key in ("lr", *_RECIPE_KEYS[kind], "weight_decay", "momentum")}
    if kind == "pretrain" and used["warmup_tokens"] is None:
        used["warmup_tokens"] = round(0.05 * settings["tokens"])
        if settings["target_loss"]:
            used["warmup_tokens"] = min(settings["tokens"] // 20, 100 * used["batch_tokens"])
    return used | {"lr": result.get("lr", used["lr"])}  # it may have been picked


def card(stored: Stored) -> Stored:
    """A model's `model.json`. RL's token limit left no known room for longer puzzles."""
    return ({"spare_tokens": 0} if "max_new_tokens" in stored else {}) | _with_domain(stored)


def _with_domain(stored: Stored) -> Stored:
    return {"domain": "math" if stored["style"] == "text" else "chess"} | stored


def graph(stored: Stored) -> Stored:
    """A study's `graph.json`. A node's keys were only those that differed from the defaults."""
    if stored.get("format_version") == FORMAT_VERSION:
        return stored
    runs = [{"last_eval": None} | run for run in stored["runs"]]
    nodes = [node | {"keys": _whole(node["command"], node["keys"])} for node in stored["nodes"]]
    return stored | {"runs": runs, "nodes": nodes}


def totals(state: Stored, settings: Any) -> Stored:
    """The running counts of a training checkpoint."""
    found = {"fast_paths": []} | state["totals"]
    if "curve" not in found:
        return found
    curve = [{"max_new_tokens": settings.max_new_tokens} | each for each in found["curve"]]
    if "problems_drawn" not in found:
        found["problems_drawn"] = state["step"] * settings.prompts
    return found | {"curve": curve}


def slurm_cluster(launch: Stored) -> str | None:
    """The cluster of a study's `launch.json`. Version 1 had it only among the site's options."""
    named = re.search(r"(?:--clusters?[= ]|-M ?)([\w.-]+)", str(launch["site"]))
    return launch.get("cluster", named[1] if named else None)


def set_aside_elsewhere(study: Path, name: str) -> list[Path]:
    """`reuse=` made links. If the other study has since redone this node, its old folders."""
    if not (study / name).is_symlink():
        return []
    other = (study / name).resolve().parents[name.count("/")]
    return [aside / name for aside in sorted(other.glob("replaced/*"))]
