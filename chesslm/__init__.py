"""Does pretraining loss predict what RL will achieve? This file is the Python interface."""

from os import PathLike
from pathlib import Path
from typing import Any

from chesslm.domains import DOMAINS
from chesslm.utils import plugins, threads
from chesslm.utils.caches import avoid_read_only_home
from chesslm.utils.errors import UserError
from chesslm.utils.version import VERSION

__version__ = VERSION
__all__ = ["UserError", "load_model", "load_puzzles", "load_study", "run"]

plugins.DOMAINS.update(DOMAINS)
# Now, because libraries read these variables as they are imported.
avoid_read_only_home()
threads.yield_when_idle()


def run(command: str, /, **keys: Any) -> dict[str, Any] | None:
    """`chesslm COMMAND key=value ...`, in this process. Gives the `result.json` that it writes."""
    from chesslm.api import run_command

    return run_command(command, keys)


def load_model(folder: str | PathLike[str], step: int | None = None, device: str = "auto") -> Any:
    """The model that a folder holds, or the checkpoint that its RL kept at `step`."""
    from chesslm.tasks.loaded import open_model

    return open_model(Path(folder).expanduser(), step, device)


def load_puzzles(folder: str | PathLike[str], split: str = "val") -> list[Any]:
    """One split of a folder of puzzles or math problems, for a loaded model to attempt."""
    from chesslm.tasks.shown import load_shown

    return load_shown(Path(folder).expanduser(), split)


def load_study(folder: str | PathLike[str]) -> list[dict[str, Any]]:
    """A row for each scored run and RL checkpoint. `pandas.DataFrame` takes them as they are."""
    from chesslm.store.index import read_rows

    return read_rows(Path(folder).expanduser())
