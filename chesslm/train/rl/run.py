"""`chesslm rl`: take a run to `steps=`, which may lie ahead of it or behind it.

A folder holds one path through training, with a checkpoint at each validation. Its result and its
model are those of the step that was last asked for. Asking for another loses nothing.
"""

import functools
import logging
import shutil

from chesslm.model.card import NO_RL
from chesslm.model.weights import save_model
from chesslm.store.contract import CARD, checkpoint_path, is_done, read_metrics, read_result
from chesslm.store.result_fields import RlResult
from chesslm.store.writer import Folder
from chesslm.tasks.policy import Policy
from chesslm.train import checkpoints, debugging
from chesslm.train.chosen import as_keys, rate_trouble
from chesslm.train.loop import require_precision, train
from chesslm.train.rl import branching
from chesslm.train.rl.step import RlRun
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.train.settings import RlSettings
from chesslm.utils import files, ranks

log = logging.getLogger(__name__)


def run_rl(settings: RlSettings, folder: Folder) -> RlResult:
    run = RlRun(settings, folder)
    has_been_there = ranks.gather(_has_reached(folder, settings.steps))[0]
    steps = _go_back(run) if has_been_there else _go_on(run)
    _publish(run, steps)
    result: RlResult = {
        "steps": steps,
        "lr": run.recipe.lr,
        "recipe": as_keys(settings, run.recipe),
        "max_new_tokens": run.limit,
        "flops": run.totals["flops"],
        "executed_flops": run.totals["executed_flops"],
        "rollouts": run.totals["rollouts"],
        "curve": run.totals["curve"],
        "trouble": _trouble(run, steps),
        "precision": run.learner.runtime.precision,
        "fast_paths": run.learner.runtime.fast_paths(),
        **run.caveats,
        "weights_sha256": run.totals["curve"][-1]["weights_sha256"],
    }
    return debugging.marked(settings, result)


def _has_reached(folder: Folder, steps: int) -> bool:
    if not (is_done(folder.path) or folder.state.exists()):
        return False  # it starts from nothing, perhaps with a mended function
    furthest = max((line["step"] for line in read_metrics(folder.path)), default=0)
    return steps < furthest or (steps == furthest and _is_kept(folder, steps))


def _is_kept(folder: Folder, step: int) -> bool:
    return (checkpoint_path(folder.path, step) / CARD).is_file()


def _go_on(run: RlRun) -> int:
    settings, start = run.settings, run.settings.step or 0
    if start and not _is_kept(run.folder, 0):  # an analysis compares any run with its step 0
        spent = (run.reference_card.rl or NO_RL).replace(step=0)
        save_model(checkpoint_path(run.folder.path, 0), run.reference, run.card.replace(rl=spent))
    steps = train(
        run.learner,
        run.folder,
        settings.steps,
        run.step_and_validate,
        run.totals,
        before_first_step=functools.partial(run.validate, start),
        start=start,
        is_finished=run.is_out_of_rollouts,
        pretraining=run.card.pretraining.to_json(),
    )
    if run.totals["curve"][-1]["step"] != steps:  # it was stopped here, on its way to more
        run.validate(steps)
    return steps


def _go_back(run: RlRun) -> int:
    """End at an earlier step. The log, and the state to go on from, stay as they are."""
    folder, steps = run.folder, run.settings.steps
    lines = [line for line in read_metrics(folder.path) if line["step"] <= steps]
    known = []
    if is_done(folder.path):
        result = read_result(folder.path, "rl")
        require_precision(run.learner, folder, result["precision"])
        known = result["curve"]
    elif (state := checkpoints.latest(folder)) and "precision" in state["totals"]:
        require_precision(run.learner, folder, state["totals"]["precision"])
    if not ranks.gather(_is_kept(folder, steps))[0]:
        log.info("No checkpoint was kept at step %d, so the steps up to it are taken again.", steps)
        folder.is_logging = False
        for step in range(run.settings.step or 0, steps):
            run.step(step)
        run.validate(steps)
        ranks.gather(None)  # until the main rank has saved it
    points = {point["step"]: point for point in [*known, *run.totals["curve"]]}
    kept = sorted({line["step"] for line in lines if "val/pass@1" in line} | {steps})
    for step in (step for step in kept if step not in points):
        policy = Policy.load(checkpoint_path(folder.path, step), run.learner.runtime)
        points[step], _ = run.score(policy, policy.card.rl or NO_RL, policy.card.weights_sha256)
    run.totals |= {key: lines[-1][key] for key in ("flops", "executed_flops", "rollouts")}
    run.totals["curve"] = [points[step] for step in kept]
    return steps


def _publish(run: RlRun, steps: int) -> None:
    """The last checkpoint becomes the folder's model. Later ones are no part of this result."""
    folder, last = run.folder, checkpoint_path(run.folder.path, steps)
    own = {checkpoint_path(folder.path, point["step"]) for point in run.totals["curve"]}
    folder.set_apart = set(last.parent.glob("*")) - own - {checkpoint_path(folder.path, 0)}
    for path in last.iterdir() if ranks.is_main() else ():
        if path.suffix in (".json", ".safetensors"):
            with files.atomic(folder.path / path.name) as partial:
                shutil.copyfile(path, partial)


def _trouble(run: RlRun, steps: int) -> dict[str, str]:
    lines = [line for line in read_metrics(run.folder.path) if line["step"] <= steps]
    found = TroubleWatch(branching.earlier_metrics(run.settings) + lines).trouble
    if run.too_long:
        found["limit_too_low"] = (
            f"max_new_tokens={run.limit} is too few to answer {run.too_long:.1%} of the training "
            "puzzles, so RL never rewarded those."
        )
        log.warning("Warning: %s", found["limit_too_low"])
    return found | rate_trouble(run.settings)
