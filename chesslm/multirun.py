"""Hydra's `-m`: a run for each combination of the listed values or, in a study, its sweep."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf

from chesslm import commands
from chesslm.config import spelling
from chesslm.config.fields import OPEN, WriterSettings
from chesslm.config.overrides import UsersConfigs, key_of, takes_paths
from chesslm.store.contract import kind_of
from chesslm.store.writer import is_up_to_date
from chesslm.study.changes import SKIP_SFT, label
from chesslm.utils.errors import UserError

_STUDY_AXES = ("sizes", "budgets", "target_losses", "imported")
_STUDY_SWEEPS = ("cooldown", SKIP_SFT)


class Job(NamedTuple):
    name: str  # the values that set it apart, as in lr=0.001+seed=1
    words: list[str]


def list_jobs(command: str, words: Sequence[str]) -> list[Job]:
    if command == "study":
        return [Job("", [each for word in words for each in _in_a_study(word)])]
    words = [re.sub(r"\$\{now:[^}]*\}", _time_now, word) for word in words]  # one time for all
    axes = [_alternatives(command, word) for word in words]
    swept = [i for i, axis in enumerate(axes) if len(axis) > 1]
    return [
        Job(label({key_of(point[i]): point[i].partition("=")[2] for i in swept}), list(point))
        for point in itertools.product(*axes)
    ]


def settings_of(command: str, jobs: list[Job], configs: UsersConfigs) -> list[Any]:
    """Each job's, with a folder of its own. Any mistake is raised before the first job starts."""
    found = [commands.parse(command, job.words, configs) for job in jobs]
    if len(found) == 1 or not isinstance(found[0], WriterSettings):
        return found
    if len({each.out for each in found}) < len(found):  # or out= already names them, by ${key}
        if len({job.name for job in jobs}) < len(jobs):
            raise UserError("Two runs would share a folder. Tell them apart with ${key} in out=.")
        for each in found:
            _check_parent(each.out)
        outs = [spelling.as_text(str(x.out / job.name)) for x, job in zip(found, jobs, strict=True)]
        found = [
            commands.parse(command, [*job.words, f"out={out}"], configs)
            for job, out in zip(jobs, outs, strict=True)
        ]
    for each in found:
        is_up_to_date(command, each)
    return found


def _check_parent(out: Path) -> None:
    if kind := kind_of(out):
        raise UserError(
            f"out={out} is a folder written by {kind}. With -m, it holds a folder for each run."
        )


def _time_now(interpolation: re.Match[str]) -> str:
    setup_globals()
    return OmegaConf.create({"time": interpolation[0]}).time


def _values(command: str, word: str) -> list[str]:
    key, value = key_of(word), word.partition("=")[2]
    if key == "out" or not value:
        return [value]
    if takes_paths(key, commands.get(command).settings):
        return spelling.swept_paths(value)
    if not (values := spelling.swept_values(value)):
        raise UserError(f"{word} has no values.")
    return values


def _alternatives(command: str, word: str) -> list[str]:
    start = "".join(word.partition("=")[:2])
    return [start + value for value in _values(command, word)]


def _in_a_study(word: str) -> list[str]:
    """The study's own way to say it."""
    key, values = key_of(word), _values("study", word)
    if len(values) == 1:
        return _alternatives("study", word)
    listed, top = f"[{','.join(values)}]", key.partition(".")[0]
    if key == "seed":
        return _seeds(word, values)
    if key in _STUDY_AXES or top == "sweep":
        return [f"{key}={listed}"]
    is_open = top in commands.get("study").settings.keys_marked(OPEN)
    if top in _STUDY_SWEEPS or ("." in key and not is_open):
        return [f"sweep.{key}={listed}"]
    raise UserError(
        f"One study cannot sweep {key}. It sweeps seed, {', '.join(_STUDY_AXES)} and the keys of "
        "its stages, such as rl.lr. Run a study for each value, each with its own out=."
    )


def _seeds(word: str, values: list[str]) -> list[str]:
    seeds = sorted(map(int, values)) if "".join(values).isdigit() else []
    if not seeds or seeds != list(range(seeds[0], seeds[-1] + 1)):
        raise UserError(f"{word}: a study's seeds are consecutive, as in seed=0,1,2.")
    return [f"seed={seeds[0]}", f"seeds={len(seeds)}"]
