"""The tables of `analyze` folders. A figure `x` has its interval under `x_ci`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chesslm.report.tables import Table
from chesslm.runs.folder import Result
from chesslm.settings import TREE_COUNTS


def words(key: str) -> str:
    return key.replace("_", " ")


def about(result: Result) -> str:
    sources = " and ".join(f"{count:,} {words(name)}" for name, count in result["sources"].items())
    doubt = " It may have seen them in training." if result["may_be_contaminated"] else ""
    kind = "synthetic " * result["synthetic"] + result["split"]
    return f"{result['model']} on {sources} {kind} puzzles, with 95% intervals over puzzles.{doubt}"


def estimate(part: Result, key: str) -> Any:
    """A figure with its interval's ends, as tables and plots take it; anything else as it is."""
    if part.get(key) is None or f"{key}_ci" not in part:
        return part.get(key)
    low, high = part[f"{key}_ci"] or (None, None)
    return {"value": part[key], "low": low, "high": high}


def _table(
    name: str, title: str, caption: str, styles: dict[str, str], parts: Iterable[Result]
) -> Table:
    """A row for each part, and a column for each key of `styles`."""
    columns = {words(key[0].upper() + key[1:]): style for key, style in styles.items()}
    rows = [[estimate(part, key) for key in styles] for part in parts]
    return Table(name, title, caption, columns, rows, is_wide=len(styles) > 4)


def sharpening(results: Sequence[Result]) -> Table:
    caption = (
        "The policy after RL against the earlier one raised to the power alpha, and how much of "
        "the change that explains. A gained puzzle was solved by no rollout before, and is now."
    )
    styles = {"model": "text", "alpha": "ratio", "explained": "percent", "beta": "ratio"}
    styles |= {"pass@1": "signed", "pass@max": "signed", "gained": "percent", "lost": "percent"}
    parts = [
        each
        | each["change"]
        | {f"pass@max{end}": each["change"][f"pass@{each['samples']}{end}"] for end in ("", "_ci")}
        for each in results
    ]
    return _table(
        "sharpening", "Sharpening, and the change in pass@k (points)", caption, styles, parts
    )


def traces(results: Sequence[Result]) -> Iterator[Table]:
    best = results[0]
    keys = [
        key for key in best["after"] if not key.endswith("_ci") and best["after"][key] is not None
    ]
    stages = [stage for stage in ("before", "after", "change") if stage in best]
    parts = {
        "Shape": ([key for key in keys if key in TREE_COUNTS], "ratio", ""),
        "Content": (
            [key for key in keys if key not in TREE_COUNTS and "_trace_" not in key],
            "percent",
            "A rank runs from 0%, the engine's best move, to 100%, its worst. ",
        ),
        "Does the answer follow from the trace?": (
            [key for key in keys if "_trace_" in key],
            "percent",
            "It answers again after the same trace, another puzzle's, and none. ",
        ),
    }
    for number, (title, (own, style, note)) in enumerate(parts.items(), 1):
        columns = {"Measure": "text"} | {stage.capitalize(): style for stage in stages}
        rows = [[words(key), *(estimate(best[stage], key) for stage in stages)] for key in own]
        yield Table(f"traces-{number}", title, note + about(best), columns, rows, is_wide=True)


def reflection(results: Sequence[Result]) -> Iterator[Table]:
    parts = [
        own | {"RL": stage, "method": words(name)}
        for result in results
        for stage in ("before", "after")
        for name, own in result.get(stage, {}).items()
        if not name.startswith("vote_of")
    ]
    names = {"model": "text", "RL": "text", "method": "text"}
    styles = names | {"tokens": "ratio", "accuracy": "percent", "less_reflection": "signed"}
    caption = "The last column is each method's accuracy less reflection's, paired, in points."
    yield _table("reflection", "Reflection and its rivals", caption, styles, parts)
    names = names if len(results) > 1 else {"RL": "text", "method": "text"}
    rates = dict.fromkeys(("first_right", "wrong_to_right", "right_to_wrong"), "percent")
    styles, caption = names | rates | {"net_correction": "signed"}, "On the first move."
    yield _table(
        "corrections", "Corrections", caption, styles, (p for p in parts if "changed" in p)
    )
    styles = names | dict.fromkeys(("check_is_true", "passes_right", "passes_wrong"), "percent")
    caption = "A check knows something if it passes right attempts more often than wrong ones."
    checks = (part for part in parts if part.get("check_is_true") is not None)
    yield _table("checks", "The stated check", caption, styles, checks)


def skill_mix(results: Sequence[Result]) -> Table:
    styles = {"model": "text", "k": "text", "puzzles": "count", "accuracy": "percent"}
    styles |= {"controlled": "percent", "predictable": "count", "independent": "percent"}
    caption = "Excess is the predictable puzzles' accuracy less the prediction, in points."
    parts = [
        own | {"model": result["model"], "k": k}
        for result in results
        for k, own in result["by_count"].items()
    ]
    return _table("skill-mix", "Skill-Mix", caption, styles | {"excess": "signed"}, parts)


def skills(result: Result) -> Iterator[Table]:
    models = [own | {"model": name} for name, own in result["models"].items()]
    parts = [
        own
        | {"model": model["model"], "RL": stage, "group": name}
        | {"was_held_out": name in model["held_out"]}
        for stage, key in (
            ("before", "groups_before_rl"),
            ("after" if result["has_rl"] else "none", "groups"),
        )
        for model in models
        for name, own in model.get(key, {}).items()
        if name == "all"
        or (not name.startswith("k=") and (model["held_out"] or model is models[0]))
    ]
    styles = {"model": "text", "RL": "text", "group": "text", "was_held_out": "flag"}
    styles |= {"puzzles": "count", "accuracy": "percent", "lead": "signed"}
    caption = "The lead is over the first model, on the same puzzles, in points."
    yield _table("skill-arms", "Tunings, and combinations of skills", caption, styles, parts)
    parts = [
        own | {"model": model["model"], "example": shown}
        for model in models
        for shown, own in model.get("exemplars", {}).items()
    ]
    styles = {"model": "text", "example": "text", "accuracy": "percent", "less_none": "signed"}
    caption = (
        "An example of the skill that the model named, of a true one, of a random one, or none."
    )
    yield _table("exemplars", "Examples by skill", caption, styles, parts)
    styles = {
        "model": "text",
        "voting_gain": "signed",
        "calibration_error": "percent",
        "auroc": "ratio",
    }
    styles |= {"naming_accuracy": "percent", "naming_the_commonest": "percent"}
    caption = "The last column is the accuracy of always naming the commonest skill."
    yield _table("self-knowledge", "Self-knowledge", caption, styles, models)
    parts = [own | {"skill": words(name)} for name, own in result["by_skill"].items()]
    styles = {"skill": "text", "puzzles": "count", "accuracy": "percent"}
    yield _table("skills", "By skill", about(result), styles, parts)
    parts = [own | {"theme": name} for name, own in result["rule_agreement"].items()]
    styles = {"theme": "text", "labelled": "count", "precision": "percent", "recall": "percent"}
    caption = "The rules that label mined puzzles, on the real puzzles that Lichess has labelled."
    yield _table("rule-agreement", "Agreement with Lichess", caption, styles, parts)


def users_measure(results: Sequence[Result]) -> Iterator[Table]:
    name, stages = results[0]["analysis"], ("before", "after", "change")
    parts = [
        {"model": result["model"], "measure": words(key)}
        | {stage: estimate(result.get(stage, {}), key) for stage in stages}
        for result in results
        for key in result["after"]
        if not key.endswith("_ci")
    ]
    styles = {"model": "text", "measure": "text"} | dict.fromkeys(stages, "number")
    yield _table("analysis-" + re.sub(r"\W", "-", name), name, about(results[0]), styles, parts)
