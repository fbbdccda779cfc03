"""For `verify`: that each reported score is the one that its weights and puzzles give."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from chesslm.data.shards import prompt_end_of
from chesslm.eval.scores import summarise
from chesslm.fit.fit import analyse
from chesslm.fit.inputs import read_runs
from chesslm.model.card import NO_RL, read_card
from chesslm.store import index
from chesslm.store.code_history import code_version
from chesslm.store.contract import (
    is_checkpoint,
    is_done,
    read_config,
    read_manifest,
    read_result,
)
from chesslm.tasks import domains
from chesslm.tasks.domain import Finding
from chesslm.utils import files

Locate = Callable[[str], Path | None]  # the folder that has a digest
# Rounding may flip a few sampled tokens on another device.
_PASS_TOLERANCE, _LOSS_TOLERANCE = 0.005, 1e-4
_STANDARD_ERRORS = 4  # a study has hundreds of scores, and none may fail by chance
_AS_RESOLVED = ("precision", "max_new_tokens")  # the settings may say only auto or null


def check_study(study: Path) -> Iterator[Finding]:
    if is_done(study):
        result, stored_fit = read_result(study), read_result(study / "fit")
        is_same = _agree(result["runs"], index.read_rows(study))  # a later version may add columns
        yield is_same, f"{study}: its table {'is' if is_same else 'is not'} what its nodes hold"
        yield _check_answers(study, result, stored_fit)


def _check_answers(study: Path, result: dict, stored_fit: dict) -> Finding:
    keys, margin = read_config(study / "fit"), stored_fit["margin"]
    again = analyse(*read_runs([study]), keys["arm"], keys["reference_flops"], margin)
    is_same = _agree(_answer_of(result), _answer_of(stored_fit))
    is_confirmed = _agree(_answer_of(stored_fit), _answer_of(again))
    if is_same and not is_confirmed and read_manifest(study / "fit")["code"] != code_version():
        text = f"other code gave the verdict {result['verdict']}, and this gives {again['verdict']}"
        return True, f"{study}: {text}. The study's command brings its fit up to date"
    is_same = is_same and is_confirmed
    return is_same, f"{study}: a new fit {'gives' if is_same else 'denies'} its verdict and answers"


def _answer_of(fit: Any) -> dict[str, Any]:
    answers = {name: each["answer"] for name, each in fit["questions"].items()}
    return {"spearman": fit["spearman"], "verdict": fit["verdict"]} | answers


def check_scores(path: Path, locate: Locate, recompute: bool) -> Iterator[Finding]:
    manifest, result = read_manifest(path), read_result(path)
    kind = manifest["kind"]
    settings = manifest["settings"] | {k: result[k] for k in _AS_RESOLVED if k in result}
    if kind not in ("import", "pretrain", "sft", "rl", "eval"):
        return
    inputs = {
        key: locate(manifest["inputs"].get(key) or "") for key in ("init", "games", "puzzles")
    }
    model, puzzles = inputs["init"] if kind == "eval" else path, inputs["puzzles"]
    if model is None:
        return  # the lineage has reported it
    points = result.get("curve", [result])
    if is_checkpoint(model):
        held = {files.sha256_of_file(weights) for weights in model.glob("*.safetensors")}
    else:
        held = {sha for name, sha in read_manifest(model)["files"].items() if "safetensors" in name}
    is_held = held.issuperset(point["weights_sha256"] for point in [result, *points])
    yield is_held, f"{path}: the weights that it names {'are' if is_held else 'are not'} in {model}"

    for point in result.get("curve", []):
        card = read_card(model, point["step"])
        if not _agree(
            (card.rl or NO_RL).to_json() | {"weights_sha256": card.weights_sha256}, point
        ):
            yield False, f"{path}: step {point['step']} differs from its checkpoint's own record"
    if kind in ("pretrain", "import"):
        if not _agree(read_card(path).pretraining.to_json(), result):
            yield False, f"{path}: result.json differs from the model's own record"
        if recompute and inputs["games"]:
            yield _recompute_loss(path, inputs["games"], settings, result["val_loss"])
    if kind == "eval":
        yield _check_summaries(path, result, model, puzzles, settings)
    if kind == "rl":  # it scores validation puzzles as `eval` would with these settings
        settings = settings | {"split": "val", "seed": 0, "source": None}
        settings |= {"samples": settings["eval_samples"], "limit": settings["eval_puzzles"]}
    if kind in ("rl", "eval") and recompute and puzzles and is_held:
        for point in points:
            step = point["step"] if "curve" in result else settings["step"]
            keys = settings | {key: point[key] for key in _AS_RESOLVED if key in point}
            yield _recompute_pass(path, model, step, puzzles, keys, point["pass@1"])


def _check_summaries(
    path: Path, result: dict, model: Path, puzzles: Path | None, settings: dict
) -> Finding:
    lines: list[Any] = files.read_jsonl(path / "scores.jsonl")
    split = _ids(model, puzzles, settings["split"], settings["source"]) if puzzles else None
    for point in [result, *result.get("curve", [])]:
        scores = [line for line in lines if line["step"] == point["step"]]
        if not scores or not _agree(summarise(scores), point):
            return False, f"{path}: result.json does not follow from scores.jsonl"
        ids = {line["id"] for line in scores}
        if split is not None and not (ids <= split if settings["limit"] else ids == split):
            return False, f"{path}: it did not score the {settings['split']} puzzles of {puzzles}"
    return True, f"{path}: its figures follow from its {result['puzzles']:,} puzzles' scores"


def _ids(model: Path, puzzles: Path, split: str, source: str | None) -> set[str]:
    """Those that the model can read."""
    task = domains.task_of(read_card(model))
    problems = filter(task.can_read, domains.of_problems(puzzles).load_problems(puzzles, split))
    return {each.id for each in problems if source in (None, each.source)}


def _agree(expected: Any, found: Any) -> bool:
    """Whether `found` holds all that `expected` does, within rounding."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(_agree(v, found.get(k)) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(found, list) and _agree(dict(enumerate(expected)), dict(enumerate(found)))
    if isinstance(expected, float) and isinstance(found, float):
        return math.isclose(expected, found, abs_tol=1e-9)
    return expected == found


def _recompute_loss(path: Path, games: Path, settings: dict, reported: float) -> Finding:
    from chesslm.eval.loss import mean_loss, validation_rows

    policy = _load(path, None, settings)
    rows = validation_rows(games, settings["val_tokens"])
    loss = mean_loss(policy.model, policy.runtime, rows, prompt_end_of(games))
    text = f"{path}: val_loss is {loss:.5f} again, against {reported:.5f} reported"
    return abs(loss - reported) < _LOSS_TOLERANCE, text


def _recompute_pass(
    path: Path, folder: Path, step: int | None, puzzles: Path, settings: dict, reported: float
) -> Finding:
    from chesslm.eval.evaluate import score
    from chesslm.tasks.policy import Sampling

    policy = _load(folder, step, settings)
    sampling = Sampling(*(settings[key] for key in Sampling._fields))
    source = settings.get("source")
    problems = policy.load_problems(puzzles, settings["split"], settings["limit"], source)
    again = summarise(score(policy, problems, sampling, settings["seed"]))["pass@1"]
    text = (
        f"{path}: pass@1 at step {step or 0} is {again:.4f} again, against {reported:.4f} reported"
    )
    tolerance = _PASS_TOLERANCE
    if policy.runtime.precision == "bf16":
        tolerance += sampling_error((again + reported) / 2, len(problems) * sampling.samples)
    return abs(again - reported) < tolerance, text


def sampling_error(accuracy: float, rollouts: int) -> float:
    """How far two honest scores may lie apart. In bf16, other batches give other rollouts."""
    return _STANDARD_ERRORS * math.sqrt(2 * accuracy * (1 - accuracy) / rollouts)


def _load(folder: Path, step: int | None, settings: dict) -> Any:
    from chesslm.model.runtime import Runtime
    from chesslm.model.settings import RuntimeSettings
    from chesslm.tasks.policy import Policy

    return Policy.load(folder, Runtime(RuntimeSettings(precision=settings["precision"])), step)
