"""`chesslm rates`: of runs that differ in their learning rate, the best on validation data."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from chesslm.eval import evaluate
from chesslm.eval.scores import summarise
from chesslm.model.card import read_card
from chesslm.model.runtime import Runtime
from chesslm.store.contract import Result, kind_of, read_result
from chesslm.store.moved import find_input, keys_with_inputs_found
from chesslm.store.writer import Folder, write_folder
from chesslm.tasks.policy import Policy, Sampling, token_limit
from chesslm.train.pretrain import pretrain
from chesslm.train.rl.run import run_rl
from chesslm.train.settings import PretrainSettings, RatesSettings, RlSettings, SftSettings
from chesslm.train.sft import finetune
from chesslm.utils import files
from chesslm.utils.errors import Diverged, UserError

log = logging.getLogger(__name__)
_STAGES: dict[str, Any] = {
    "pretrain": (PretrainSettings, pretrain),
    "sft": (SftSettings, finetune),
    "rl": (RlSettings, run_rl),
}


class Trial(NamedTuple):
    lr: float
    merit: float  # higher is better
    figures: dict[str, Any]
    folder: Path


def pick_rate(settings: RatesSettings, folder: Folder) -> Result:
    kinds = {kind_of(path) == "pretrain" for path in settings.trials}
    if len(kinds) > 1:
        raise UserError("trials= mixes pretraining with tuning, which are not scored alike.")
    trials = sorted((_score(path, settings) for path in settings.trials), key=lambda each: each.lr)
    for _ in range(settings.widen):
        if not (beyond := _try_beyond(trials, folder)):
            break
        trials = sorted([*trials, _score(beyond, settings)], key=lambda each: each.lr)
    best = max(trials, key=lambda trial: trial.merit)
    is_at_edge = best is trials[0] or best is trials[-1]
    if is_at_edge:
        log.warning("Warning: lr=%g is at the edge of those tried. widen= tries further.", best.lr)
    folder.rewind_logs({})
    with folder.metrics() as record:
        for step, trial in enumerate(trials):
            name, value = next(iter(trial.figures.items()))
            record({"step": step, "lr": trial.lr, f"val/{name.removeprefix('val_')}": value})
    files.write_json(folder.path / "rate.json", {"lr": best.lr})  # what the digest stands for
    listed = [{"lr": trial.lr} | trial.figures for trial in trials]
    return {"lr": best.lr, "at_edge": is_at_edge, "trials": listed}


def _score(path: Path, settings: RatesSettings) -> Trial:
    result = read_result(path, "pretrain", "sft", "rl")
    lr = result["lr"]
    if kind_of(path) == "pretrain":
        first = read_result(settings.trials[0], "pretrain")
        if (result["tokens"], result["val_set"]) != (first["tokens"], first["val_set"]):
            raise UserError(f"{path} has other tokens or validation data than the first trial.")
        return Trial(lr, -result["val_loss"], {"val_loss": result["val_loss"]}, path)
    if settings.puzzles is None:
        raise UserError("`chesslm rates` needs puzzles=, to score sft or rl trials.")
    policy = Policy.load(path, Runtime(settings))
    problems = policy.load_problems(settings.puzzles, "val", settings.limit)
    length = settings.max_new_tokens or token_limit(list(map(read_card, settings.trials)), problems)
    sampling = Sampling(settings.samples, 1.0, length)
    summary = summarise(evaluate.score(policy, problems, sampling, seed=0))
    return Trial(lr, summary["pass@1"], {k: summary[k] for k in ("pass@1", "pass@1_ci")}, path)


def _try_beyond(trials: list[Trial], folder: Folder) -> Path | None:
    """If the best trial is at an edge, run one more, a step further out on a log scale."""
    for edge, inner, *others in (trials, trials[::-1]):
        if edge.lr == inner.lr or any(edge.merit <= each.merit for each in (inner, *others)):
            continue  # a tie, as when nothing is solved, points nowhere
        lr = float(f"{edge.lr**2 / inner.lr:.3g}")
        out = folder.state / f"lr={lr:g}"
        log.info("lr=%g is best and at an edge: trying %g.", edge.lr, lr)
        try:
            _repeat(edge.folder, inner.folder, lr, out)
        except Diverged as error:
            log.warning("Warning: at lr=%g: %s", lr, error)
            return None
        return out
    return None


def _repeat(trial: Path, other: Path | None, lr: float, out: Path) -> None:
    """Run `trial` again at `lr`. A trunk that the `other` trial does not share is run again too."""
    kind = str(kind_of(trial))
    keys = keys_with_inputs_found(trial, ["lr_from"])
    keys |= {"lr": lr, "lr_from": None, "out": out}
    trunk, others_trunk = find_input(trial, "init"), other and find_input(other, "init")
    if kind == "pretrain" and trunk and not (others_trunk and trunk.samefile(others_trunk)):
        keys["init"] = out.with_name(f"trunk-{out.name}")
        _repeat(trunk, others_trunk, lr, keys["init"])
    settings_type, train = _STAGES[kind]
    write_folder(kind, settings_type(**keys), train)
