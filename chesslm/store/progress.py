"""Reading a training folder that may be unfinished."""

from pathlib import Path
from typing import Any, Literal

from chesslm.store import migrate
from chesslm.store.contract import (
    CARD,
    FAILURE,
    GRAPH,
    METRICS,
    SUMMARIES,
    digest_of,
    is_done,
    kind_of,
    read_manifest,
    read_metrics,
    read_result,
)
from chesslm.store.locks import is_being_written
from chesslm.utils import files

STAGES = {"pretrain": "pretraining", "sft": "SFT", "rl": "RL"}  # by the kind of their folders
Progress = Literal["finished", "running", "failed", "stopped"]


def progress_of(folder: Path) -> Progress:
    if is_being_written(folder):  # even a finished run, which is then going further
        return "running"
    if is_done(folder):
        return "finished"
    return "failed" if (folder / FAILURE).is_file() else "stopped"


def logged_steps(folder: Path) -> list[dict[str, Any]]:
    """A finished run's log may go on beyond the step at which it was last asked to end."""
    lines = [line for line in read_metrics(folder) if "step" in line]
    if progress_of(folder) != "finished" or "steps" not in (result := read_result(folder)):
        return lines
    return [line for line in lines if line["step"] <= result["steps"]]


def live_digest(path: Path) -> str:
    """`digest_of`, except that it takes unfinished work, and changes as that work goes on."""
    kind = kind_of(path)
    if kind in STAGES and progress_of(path) != "finished":
        return files.sha256_of_json([read_manifest(path), _how_far(path)])
    if kind == "study":
        nodes = files.read_json(path / GRAPH)["nodes"]
        folders = [path / node["name"] for node in nodes if node["command"] not in SUMMARIES]
        begun = [each for each in folders if (each / METRICS).exists()]
        begun = [each for each in begun if progress_of(each) != "finished"]
        if begun:
            return files.sha256_of_json([digest_of(path), *map(_how_far, begun)])
    return digest_of(path)


def _how_far(folder: Path) -> tuple[str, int]:
    log = folder / METRICS
    return progress_of(folder), log.stat().st_size if log.exists() else 0


def stored_card(folder: Path) -> dict[str, Any] | None:
    """The `model.json` of a folder's model or, while RL goes on, of its first checkpoint."""
    cards = [folder / CARD, *sorted(folder.glob(f"checkpoints/step-*/{CARD}"))]
    return next((migrate.card(files.read_json(card)) for card in cards if card.is_file()), None)
