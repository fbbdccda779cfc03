"""`chesslm show`: a folder of data as JSON lines or a summary, or a run's curves and rollouts."""

import json
import re
from collections.abc import Sequence

import numpy as np

from chesslm.report.settings import ShowSettings
from chesslm.store.contract import Result, kind_of, read_result
from chesslm.store.progress import STAGES
from chesslm.tasks import domains
from chesslm.tasks.domain import Histograms
from chesslm.tasks.saved_rollouts import SavedGroup, SavedRollouts
from chesslm.train.history import Metric, RunHistory
from chesslm.utils.errors import UserError

_BAR_WIDTH = 40
_HEIGHTS = "▁▂▃▄▅▆▇█"


def show(settings: ShowSettings) -> None:
    kind = kind_of(settings.input)
    if settings.step is not None and kind != "rl":
        raise UserError("step= chooses among an RL run's rollouts, so it needs an rl folder.")
    if kind in STAGES:
        _show_run(settings)
    else:
        _show_data(settings)


def _show_run(settings: ShowSettings) -> None:
    if settings.split:
        raise UserError(f"{settings.input} is a training run, which has no splits.")
    run, saved = RunHistory(settings.input), SavedRollouts(settings.input)
    if settings.step not in (None, *saved.steps):
        raise UserError(f"{settings.input} saved rollouts only at these steps: {saved.steps}.")
    print(run.status() + " Its data are synthetic." * bool(run.is_synthetic()))
    for code, sentence in run.trouble.items():
        print(f"Trouble ({code}): {sentence}")
    if run.lines:
        print(f"\n{'':22} {'first':>10} {'latest':>10}  smoothed curve, and its range")
    for metric in run.metrics():
        _print_curve(run, metric)
    if not settings.summary:
        for group in saved.groups(saved.steps[-1:] if settings.step is None else [settings.step]):
            _print_group(group)


def _print_curve(run: RunHistory, metric: Metric) -> None:
    values = run.curve(metric)[:, 1]
    if not len(values):
        return
    means = run.curve(metric, _BAR_WIDTH)[:, 1]
    span = np.ptp(means) if np.ptp(values) else 0  # the means of a constant differ by rounding
    heights = (means - means.min()) / (span or 1) * (len(_HEIGHTS) - 1)
    curve = "".join(_HEIGHTS[round(height)] for height in heights)
    style = ".1%" if metric.is_share else ".3g"
    ends = f"{values[0]:>10{style}} {values[-1]:>10{style}}"
    span_in_words = f"{means.min():{style}} to {means.max():{style}}"
    print(f"{_one_line(metric.title):22} {ends}  {curve}  {span_in_words}")


def _print_group(group: SavedGroup) -> None:
    print(f"\nStep {group.step}, puzzle {group.id}: {_one_line(group.drawing.text)}")
    if group.drawing.in_text:
        print(group.drawing.in_text)
    for rollout in group.rollouts:
        thinking, answer, reason, _ = rollout.explanation
        repeats = f", {rollout.repeats} times" if rollout.repeats > 1 else ""
        print(
            f"  reward {rollout.reward:.3g}, advantage {rollout.advantage:+.2f}: "
            f"{rollout.stop}{repeats}. {_one_line(reason)}"
        )
        if thinking:
            print(f"    thinking: {_one_line(thinking)}")
        print(f"    answer:   {_one_line(answer) or '(none)'}")


def _one_line(text: str) -> str:
    """A model may write anything, and a terminal would obey a control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _show_data(settings: ShowSettings) -> None:
    path = settings.input
    domain, result = domains.of_data(path), read_result(path)
    data = domain.corpus if kind_of(path) == domain.corpus.name else domain.problems
    splits = [split for split in ("train", "val", "test", "mine", "sft") if split in result]
    if settings.split not in (None, *splits):
        raise UserError(f"{path} has the splits {', '.join(splits)}.")
    splits = [settings.split] if settings.split else splits
    if settings.summary:
        _print_summary(result, data.items, splits, domain.histograms(path, splits))
    elif data is domain.corpus:
        for record in domain.documents(path, splits):
            print(json.dumps(record))
    else:
        for split in splits:
            for problem in domain.load_problems(path, split):
                print(json.dumps({"split": split} | problem.record()))


def _print_summary(result: Result, items: str, splits: Sequence[str], counts: Histograms) -> None:
    if result["synthetic"]:
        print("Synthetic: generated, in whole or in part.")
    for split in splits:
        tokens = f", {result[f'{split}_tokens']:,} tokens" if "tokens" in result else ""
        print(f"{split:6}{result[split]:>12,} {items}{tokens}")
    for title, histogram in counts.items():
        if histogram:
            print(f"\n{title}")
        for label, count in sorted(histogram.items()):
            bar = "#" * round(_BAR_WIDTH * count / max(histogram.values()))
            print(f"  {label!s:22}{count:>12,}  {bar}".rstrip())
    skipped = result.get("skipped", {})
    print("\nDropped" if skipped else "\nNothing was dropped.")
    for reason, count in skipped.items():
        where = result.get("skipped_examples", {}).get(reason)
        print(f"  {reason:22}{count:>12,}" + (f"  first at {where}" if where else ""))
