"""The report's tables of the chess analyses."""

from collections.abc import Iterator, Sequence

from chesslm.domains.chess.analyses import TREE_COUNTS
from chesslm.report.analysis_tables import about, estimate, table_of, words
from chesslm.report.tabulate import Table
from chesslm.store.contract import Result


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
    return table_of(
        "sharpening", "Sharpening, and the change in pass@k (points)", caption, styles, parts
    )


def against_the_null(results: Sequence[Result]) -> Iterator[Table]:
    """Nothing for models that do not think, or for results from before there was a null."""
    parts = [
        own | own["overall"] | {"model": result["model"], "compared": name}
        for result in results
        if result.get("null")
        for name, own in (("before and after RL", result), ("null", result["null"]))
    ]
    if parts:
        caption = (
            "The null sets one model against itself with other sampled traces. It shows what "
            "chance alone gives, so read each figure against it, and alpha not against 1."
        )
        styles = {"model": "text", "compared": "text", "alpha": "ratio", "beta": "ratio"}
        styles |= dict.fromkeys(results[0]["categories"], "percent")
        yield table_of("policy-null", "The change against its null", caption, styles, parts)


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
            "A rank runs from 0%, the engine's best move, to 100%, its worst. A choice is between "
            "right and wrong candidates; by mark is a rule that copies the line that ends in #. ",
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
    yield table_of("reflection", "Reflection against other ways to answer", caption, styles, parts)
    names = names if len(results) > 1 else {"RL": "text", "method": "text"}
    rates = dict.fromkeys(("first_right", "wrong_to_right", "right_to_wrong"), "percent")
    styles, caption = names | rates | {"net_correction": "signed"}, "On the first move."
    yield table_of(
        "corrections", "Corrections", caption, styles, (p for p in parts if "changed" in p)
    )
    styles = names | dict.fromkeys(("check_is_true", "passes_right", "passes_wrong"), "percent")
    caption = "A check knows something if it passes right attempts more often than wrong ones."
    checks = (part for part in parts if part.get("check_is_true") is not None)
    yield table_of("checks", "The stated check", caption, styles, checks)


def skill_mix(results: Sequence[Result]) -> Table:
    styles = {"model": "text", "k": "text", "puzzles": "count", "accuracy": "percent"}
    styles |= {"controlled": "percent", "predictable": "count", "independent": "percent"}
    caption = "Excess is the predictable puzzles' accuracy less the prediction, in points."
    parts = [
        own | {"model": result["model"], "k": k}
        for result in results
        for k, own in result["by_count"].items()
    ]
    return table_of("skill-mix", "Skill-Mix", caption, styles | {"excess": "signed"}, parts)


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
    yield table_of("skill-arms", "Tunings, and combinations of skills", caption, styles, parts)
    parts = [
        own | {"model": model["model"], "example": shown}
        for model in models
        for shown, own in model.get("exemplars", {}).items()
    ]
    styles = {"model": "text", "example": "text", "accuracy": "percent", "less_none": "signed"}
    caption = (
        "An example of the skill that the model named, of a true one, of a random one, or none."
    )
    yield table_of("exemplars", "Examples by skill", caption, styles, parts)
    styles = {
        "model": "text",
        "voting_gain": "signed",
        "calibration_error": "percent",
        "auroc": "ratio",
    }
    styles |= {"naming_accuracy": "percent", "naming_the_commonest": "percent"}
    caption = "The last column is the accuracy of always naming the commonest skill."
    yield table_of("self-knowledge", "Self-knowledge", caption, styles, models)
    parts = [own | {"skill": words(name)} for name, own in result["by_skill"].items()]
    styles = {"skill": "text", "puzzles": "count", "accuracy": "percent"}
    yield table_of("skills", "By skill", about(result), styles, parts)
    parts = [own | {"theme": name} for name, own in result["rule_agreement"].items()]
    styles = {"theme": "text", "labelled": "count", "precision": "percent", "recall": "percent"}
    caption = "The rules that label mined puzzles, on the real puzzles that Lichess has labelled."
    yield table_of("rule-agreement", "Agreement with Lichess", caption, styles, parts)
