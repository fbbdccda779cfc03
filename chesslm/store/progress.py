"""Reading a training folder that may be unfinished."""

from pathlib import Path
from typing import Any, Literal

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
)
from chesslm.store.locks import is_being_written
from chesslm.utils import files

STAGES = {"pretrain": "pretraining", "sft": "SFT", "rl": "RL"}  # by the kind of their folders
Progress = Literal["finished", "running", "failed", "stopped"]


def progress_of(folder: Path) -> Progress:
    if is_done(folder):
        return "finished"
    if is_being_written(folder):
        return "running"
    return "failed" if (folder / FAILURE).is_file() else "stopped"


def live_digest(path: Path) -> str:
    """`digest_of`, except that it takes unfinished work, and changes as that work goes on."""
    kind = kind_of(path)
    if kind in STAGES and not is_done(path):
        return files.sha256_of_json([read_manifest(path), _how_far(path)])
    if kind == "study":
        nodes = files.read_json(path / GRAPH)["nodes"]
        folders = [path / node["name"] for node in nodes if node["command"] not in SUMMARIES]
        begun = [each for each in folders if not is_done(each) and (each / METRICS).exists()]
        if begun:
            return files.sha256_of_json([digest_of(path), *map(_how_far, begun)])
    return digest_of(path)


def _how_far(folder: Path) -> tuple[str, int]:
    log = folder / METRICS
    return progress_of(folder), log.stat().st_size if log.exists() else 0


def stored_card(folder: Path) -> dict[str, Any] | None:
    """The `model.json` of a folder's model or, while RL goes on, of its first checkpoint."""
    cards = [folder / CARD, *sorted(folder.glob(f"checkpoints/step-*/{CARD}"))]
    return next((files.read_json(card) for card in cards if card.is_file()), None)
