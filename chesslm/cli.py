"""`chesslm COMMAND key=value ...`. Progress goes to stderr and results to stdout."""

import json
import logging
import os
import re
import signal
import sys
from importlib import resources

import chesslm
from chesslm import commands
from chesslm.runs import ranks
from chesslm.runs.errors import Interrupted, UserError
from chesslm.runs.settings import WriterSettings
from chesslm.runs.writer import write_folder


def main() -> None:
    logger = logging.getLogger("chesslm")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if ranks.is_main() else logging.ERROR)
    logger.propagate = False
    try:
        run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as in `chesslm show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except (Interrupted, KeyboardInterrupt) as error:
        stop = error if isinstance(error, Interrupted) else Interrupted(signal.SIGINT)
        print(stop, file=sys.stderr)
        sys.exit(stop.exit_code)


def run(arguments: list[str]) -> None:
    name, *words = arguments or ["--help"]
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print(chesslm.__version__)
    elif name not in commands.COMMANDS:
        raise UserError(f"No command {name!r}. Choose from {', '.join(commands.COMMANDS)}.")
    elif "-h" in words or "--help" in words:
        print(f"usage: chesslm {name} key=value ...   (??? marks a required key)\n")
        print(_keys(name))
        if name == "study":
            presets = resources.files("chesslm.conf") / "study"
            print(f"# The presets are in {presets}. The default, quick, sets these over the above.")
            print(_conf("study/quick").partition("\n")[2])
    else:
        _execute(name, words)


def _execute(name: str, words: list[str]) -> None:
    command, settings = commands.COMMANDS[name], commands.parse(name, words)
    if not isinstance(settings, WriterSettings) or settings.is_index:
        commands.load(command.run)(settings)
        return
    # Loaded late, so that a refused folder answers without importing torch.
    result = write_folder(name, settings, lambda *args: commands.load(command.run)(*args))
    if result is None or not ranks.is_main():
        return
    if command.present:
        commands.load(command.present)(result, settings.out)
    else:
        print(json.dumps(result, indent=2))


def _conf(name: str) -> str:
    return (resources.files("chesslm.conf") / f"{name}.yaml").read_text(encoding="utf-8")


def _overview() -> str:
    lines = [f"  {name:9}{_conf(name).splitlines()[0][2:]}" for name in commands.COMMANDS]
    return "\n".join(
        [
            "usage: chesslm COMMAND key=value ...\n",
            *lines,
            "\n`chesslm COMMAND --help` lists a command's keys.",
            "`like=FOLDER` starts from the keys that made a folder, as for debugging one run.",
        ]
    )


def _keys(name: str) -> str:
    """A command's commented defaults, followed by the shared ones that it includes."""
    text = _conf(name)
    shared = [_keys(included) for included in re.findall(r"^  - (_[a-z]+)$", text, re.MULTILINE)]
    own = re.sub(r"^defaults:\n(  - .*\n)+\n?", "", text, flags=re.MULTILINE)
    return "\n".join([own, *shared])
