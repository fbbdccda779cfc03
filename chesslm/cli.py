"""`chesslm COMMAND key=value ...`. Progress goes to stderr and results to stdout."""

import argparse
import logging
import re
import sys
from importlib import resources
from pathlib import Path
from typing import NoReturn

from omegaconf import OmegaConf

from chesslm import commands, multirun, stages
from chesslm.config import overrides
from chesslm.config.command import read_conf
from chesslm.multirun import Job
from chesslm.study.settings import DEFAULT_PRESET
from chesslm.utils import ranks
from chesslm.utils.errors import UserError
from chesslm.utils.program import as_a_program
from chesslm.utils.version import VERSION

log = logging.getLogger(__name__)
_MULTIRUN = re.compile(r"\+*hydra\.mode=MULTIRUN")
_COMMON_HELP = """
`chesslm COMMAND --help` lists a command's keys. Any command also takes:

  like=FOLDER         start from the keys that made a folder, as for debugging one run
  -m key=a,b          a run for each value, each in a folder under out=; in a study, its sweep
  --cfg job           print the settings and run nothing; with --resolve, fill in each ${...}
  --config-dir DIR    also look for configs in DIR, as for study=NAME or +experiment=NAME
  --config-name FILE  read keys from a YAML file
  'key=${other}'      use another key's value, or ${oc.env:NAME}, or ${now:%F}
  +name=value         add a key for others to refer to as ${name}"""


def main() -> None:
    with as_a_program():
        run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    options = _read_options(arguments)
    name, *words = options.words or [None]
    if options.version:
        print(VERSION)
        return
    if name is None:
        print(_overview())
        return
    command = commands.get(name)
    if options.help:
        _print_help(name)
        return
    configs = overrides.UsersConfigs(options.config_dir, options.config_name)
    modes = [word for word in words if _MULTIRUN.fullmatch(word)]
    words = [word for word in words if word not in modes]
    jobs = multirun.list_jobs(name, words) if options.multirun or modes else [Job("", words)]
    if options.cfg:
        print("---\n".join(_config(name, job, configs, options) for job in jobs), end="")
    elif len(jobs) == 1:
        stages.execute_and_print(command, commands.parse(name, jobs[0].words, configs))
    else:
        _execute_each(name, jobs, configs)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. `chesslm --help` lists the options.")


def _read_options(arguments: list[str]) -> argparse.Namespace:
    """Those of Hydra's flags that mean something here, under Hydra's names."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    for flags in (["--help", "-h"], ["--version"], ["--multirun", "-m"], ["--resolve"]):
        parser.add_argument(*flags, action="store_true")
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--package", "-p")
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-path", "-cp")
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        parser.error(f"No option {unknown[0]}. Keys are given without dashes, as in seed=1")
    if options.config_path:
        raise UserError("In place of --config-path, give --config-dir FOLDER --config-name FILE.")
    if options.cfg not in (None, "job"):
        raise UserError(f"--cfg {options.cfg}: give --cfg job. Hydra's own config is not used.")
    if (options.resolve or options.package) and not options.cfg:
        raise UserError("--resolve and --package go with --cfg job.")
    return options


def _config(
    name: str, job: Job, configs: overrides.UsersConfigs, options: argparse.Namespace
) -> str:
    command = commands.get(name)
    values = commands.configure(command, job.words, configs)
    shown = overrides.resolve(command, values) if options.resolve else values
    for part in options.package.split(".") if options.package else []:
        if not isinstance(shown, dict) or part not in shown:
            raise UserError(f"--package {options.package}: `chesslm {name}` has no such key.")
        shown = shown[part]
    text = OmegaConf.to_yaml(shown) if isinstance(shown, dict | list) else f"{shown}\n"
    return (f"# {job.name}\n" if job.name else "") + text


def _execute_each(name: str, jobs: list[Job], configs: overrides.UsersConfigs) -> None:
    """One after another. As in Hydra, a run that fails does not stop the rest."""
    if ranks.world_size() > 1:
        raise UserError("-m runs in one process. To sweep on several devices, use a study.")
    failures = []
    for i, settings in enumerate(multirun.settings_of(name, jobs, configs)):
        log.info("[%d/%d] %s", i + 1, len(jobs), getattr(settings, "out", jobs[i].name))
        try:
            stages.execute_and_print(commands.get(name), settings)
        except UserError as error:
            log.error("FAILED: %s", error)
            failures.append(f"  {jobs[i].name}: {error}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(jobs)} runs failed:", *failures]))


def _print_help(name: str) -> None:
    print(f"usage: chesslm {name} key=value ...   (??? marks a required key)\n")
    print(_keys(commands.table()[name].defaults))
    if name == "study":
        presets = resources.files("chesslm.conf") / "study"
        print(f"# The presets are in {presets}. The default, {DEFAULT_PRESET}, sets these too:")
        print(read_conf(f"study/{DEFAULT_PRESET}").partition("\n")[2])
    print("# `chesslm --help` explains like=, -m, --cfg job, --config-dir and ${key}.")


def _overview() -> str:
    lines = [
        f"  {name:9}{command.defaults.splitlines()[0][2:]}"
        for name, command in commands.table().items()
    ]
    return "\n".join(
        [
            "usage: chesslm COMMAND key=value ...\n",
            *lines,
            _COMMON_HELP,
        ]
    )


def _keys(text: str) -> str:
    """A command's commented defaults, followed by the shared ones that it includes."""
    included = re.findall(r"^  - (_[a-z]+)$", text, re.MULTILINE)
    shared = [_keys(read_conf(name)) for name in included]
    own = re.sub(r"^defaults:\n(  - .*\n)+\n?", "", text, flags=re.MULTILINE)
    return "\n".join([own, *shared])
