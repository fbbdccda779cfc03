"""Hydra's own settings. It only composes the config, so most would have no effect."""

import logging
from collections.abc import Sequence
from typing import Any

from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_LAUNCHER = (
    "Hydra's launchers cannot make one job wait for another. For a cluster, use `chesslm study "
    "launcher=slurm site=FILE`, and for several runs at once, `chesslm study workers=N`."
)
_SWEEPER = (
    "Hydra's sweepers are not used. Give -m and key=a,b on the command line, or a study's sweep. "
    "To tune learning rates, use a study's pick_rates."
)
_FOLDER = "Give the folder as out=, which may hold ${key} or ${now:%F}."
_MODE = "Give -m on the command line. In Python, call chesslm.run in a loop."
_CHDIR = "A command stays in the working directory, and writes in out=."
_REFUSED = {"launcher": _LAUNCHER, "sweeper": _SWEEPER}
# These either work, or are looked at once the config is composed.
_KNOWN = ("searchpath", "mode", "run.dir", "sweep.dir", "sweep.subdir", "job.chdir")
_USUAL_FOLDERS = {
    "run.dir": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.dir": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.subdir": "${hydra.job.num}",
}


def check_words(words: Sequence[str]) -> None:
    for word in words:
        key, _, value = word.lstrip("+~").partition("=")
        top, _, own = key.replace("/", ".").partition(".")
        if top != "hydra" or own in _KNOWN or value == "basic":
            continue
        if advice := _REFUSED.get(own.partition(".")[0]):
            raise UserError(f"{key}: {advice}")
        log.warning("Warning: %s has no effect. chesslm uses Hydra only to read settings.", key)


def check_config(node: dict[str, Any]) -> None:
    """`node` is the config's `hydra`, which a user's YAML file may have set too."""
    if node["runtime"]["choices"]["hydra/launcher"] != "basic":
        raise UserError(f"hydra/launcher: {_LAUNCHER}")
    if node["runtime"]["choices"]["hydra/sweeper"] != "basic" or node["sweeper"].get("params"):
        raise UserError(f"hydra/sweeper: {_SWEEPER}")
    if node["mode"] and node["mode"].name == "MULTIRUN":
        raise UserError(f"hydra.mode: {_MODE}")
    if node["job"]["chdir"]:
        raise UserError(f"hydra.job.chdir: {_CHDIR}")
    for key, usual in _USUAL_FOLDERS.items():
        section, name = key.split(".")
        if node[section][name] not in (usual, "."):  # with ".", people ask Hydra to make no folder
            raise UserError(f"hydra.{key}: {_FOLDER}")
