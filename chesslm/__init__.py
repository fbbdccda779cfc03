"""Does pretraining loss predict what RL will achieve? This file is the Python interface."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesslm.runs.errors import UserError

if TYPE_CHECKING:
    from chesslm.exchange.player import Player

__version__ = "0.1.0"
__all__ = ["UserError", "load_model", "load_study"]


def load_model(
    folder: str | PathLike[str], step: int | None = None, device: str = "auto"
) -> "Player":
    """The chess model that a folder holds, or the checkpoint that its RL kept at `step`."""
    from chesslm.exchange.player import Player
    from chesslm.model.runtime import Runtime
    from chesslm.model.settings import RuntimeSettings

    keys = {"device": device, "precision": "fp32", "compile": False}
    return Player(Path(folder).expanduser(), Runtime(RuntimeSettings.model_validate(keys)), step)


def load_study(folder: str | PathLike[str]) -> list[dict[str, Any]]:
    """A row for each scored run and RL checkpoint. `pandas.DataFrame` takes them as they are."""
    from chesslm.runs.index import read_rows

    return read_rows(Path(folder).expanduser())
