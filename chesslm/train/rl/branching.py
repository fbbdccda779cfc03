"""`rl keep_optimizer=true` and `branch=`: going on from a kept checkpoint, in a new folder."""

import logging
from pathlib import Path
from typing import Any

from chesslm.model.recipe import Recipe
from chesslm.store.contract import RECIPE, read_config, read_metrics, run_of_checkpoint
from chesslm.train import checkpoints
from chesslm.train.chosen import as_recipe
from chesslm.train.learner import Learner
from chesslm.train.rl.puzzle_choice import Pool
from chesslm.train.settings import RlSettings
from chesslm.utils import files, ranks
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_STATE = "optimizer.pt"


def keep(checkpoint: Path, learner: Learner, totals: dict[str, Any], reference: str) -> None:
    """Save what a branch needs besides the model. `reference` is the hash of the KL's weights."""
    state = {
        "optimizer": learner.settings.optimizer,
        "moments": learner.optimizer_state(),
        **{key: totals[key] for key in Pool.KEYS},
        "reference": reference,
    }
    if ranks.is_main():
        checkpoints.write(checkpoint / _STATE, state)


def restore(
    checkpoint: Path, learner: Learner, reference: str, settings: RlSettings, puzzles: int
) -> dict[str, Any]:
    """Load the optimizer's state. Returns that of the run's choice of puzzles."""
    if not (checkpoint / _STATE).exists():
        raise UserError(
            f"{checkpoint} has no optimizer state: branch= needs a run that was made with "
            f"keep_optimizer=true. To start a new run from its weights, give it as init=."
        )
    state = checkpoints.read(checkpoint / _STATE)
    if state["reference"] != reference:
        raise UserError(
            f"A branch keeps its run's KL reference, and init={settings.init} is another model."
        )
    if state["optimizer"] == settings.optimizer:
        learner.load_optimizer_state(state["moments"])
    else:
        log.warning(
            "Warning: %s has the state of %s, so optimizer=%s starts with none.",
            *(checkpoint, state["optimizer"], settings.optimizer),
        )
    has_same_pool = len(state.get("draws", ())) == puzzles  # a branch may train on another part
    return {key: state[key] for key in (Pool.KEYS if has_same_pool else ["problems_drawn"])}


def inherited(settings: RlSettings) -> Recipe | None:
    """A branch goes on as its run went, on any device, unless it has another optimizer."""
    run = settings.branch and run_of_checkpoint(settings.branch)
    if not run or not (run / RECIPE).exists():
        return None
    if read_config(run)["optimizer"] != settings.optimizer:
        return None
    return settings.over(as_recipe(settings, files.read_json(run / RECIPE)))


def earlier_metrics(settings: RlSettings) -> list[dict[str, Any]]:
    """What the run that this one branches from had logged by then."""
    run = settings.branch and run_of_checkpoint(settings.branch)
    return [line for line in read_metrics(run) if line["step"] <= settings.step] if run else []
