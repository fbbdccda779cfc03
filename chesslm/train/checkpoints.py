"""The checkpoints that an unfinished run resumes from. Loading one never runs code from it."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from chesslm.store import migrate
from chesslm.store.writer import Folder
from chesslm.train.learner import Learner
from chesslm.utils import files, ranks
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_KEPT = 3


def save(
    learner: Learner, folder: Folder, step: int, totals: dict[str, Any], is_last: bool = False
) -> None:
    """An unfinished run keeps a few, in case one is damaged. A finished one keeps its last."""
    state = {"step": step, "model": learner.weights(), "optimizers": learner.optimizer_state()}
    if ranks.is_main():
        path = folder.state / f"step-{step:09d}.pt"
        write(path, state | {"totals": totals, "log_sizes": folder.log_sizes()})
        # Any that are later than this one are damaged, or the run would have resumed from them.
        kept = [other for other in sorted(folder.state.glob("*.pt")) if other <= path]
        for other in set(folder.state.iterdir()).difference([path] if is_last else kept[-_KEPT:]):
            other.unlink()


def resume(learner: Learner, folder: Folder, totals: dict[str, Any]) -> int:
    """Restore the latest sound checkpoint, if there is one. Returns the steps that it had taken."""
    state = latest(folder)
    if state is None:
        folder.set_aside_beyond(0)
        folder.rewind_logs({})
        return 0
    learner.load_weights(state["model"])
    learner.load_optimizer_state(state["optimizers"])
    totals.update(migrate.totals(state, learner.settings))
    folder.set_aside_beyond(state["step"])
    folder.rewind_logs(state["log_sizes"])
    log.info("Resuming after step %d.", state["step"])
    return state["step"]


def latest(folder: Folder) -> dict[str, Any] | None:
    for path in sorted(folder.state.glob("*.pt"), reverse=True):
        try:
            return read(path)
        except UserError as error:
            log.warning("Warning: %s Going back to the checkpoint before it, or the start.", error)
    return None


def write(path: Path, state: Any) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as an obscure RuntimeError
    torch.save(state, buffer)
    with files.atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        # Mapped, so that a machine's ranks share one copy.
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
    ) as error:
        raise UserError(f"{path} is damaged.") from error
