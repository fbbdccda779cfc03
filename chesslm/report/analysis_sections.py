"""The sections that show `analyze` folders. A result's figure `x` has its interval in `x_ci`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from chesslm.fit.inputs import prefixes_of
from chesslm.report.figure import Figure
from chesslm.report.tabulate import Table
from chesslm.store import index
from chesslm.store.contract import Result, is_done, kind_of, read_result
from chesslm.tasks import domains


def sections(inputs: Sequence[Path], folders: Sequence[Path]) -> dict[str, list[Figure | Table]]:
    """A section for each kind of analysis. Its results come in order of loss, lowest first."""
    results = [read_result(folder, "analyze") for folder in folders]
    for study, prefix in zip(inputs, prefixes_of(inputs), strict=True):
        nodes = index.read_graph(study)["nodes"] if kind_of(study) == "study" else []
        made = [study / node["name"] for node in nodes if node["command"] == "analyze"]
        for result in map(read_result, filter(is_done, made)):
            results.append(result | {"model": prefix + result["model"]})
    results.sort(key=lambda result: result["pretraining"].get("val_loss", math.inf))
    built_in = domains.analyses()
    found: dict[str, list[Figure | Table]] = defaultdict(list)
    for name in dict.fromkeys([*built_in, *(result["analysis"] for result in results)]):
        own = [result for result in results if result["analysis"] == name]
        if own and name in built_in:
            found[built_in[name].section] += built_in[name].show(own)
        elif own:
            found["Other analyses"] += _users_measure(own)
    return found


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


def table_of(
    name: str, title: str, caption: str, styles: dict[str, str], parts: Iterable[Result]
) -> Table:
    """A row for each part, and a column for each key of `styles`."""
    columns = {words(key[0].upper() + key[1:]): style for key, style in styles.items()}
    rows = [[estimate(part, key) for key in styles] for part in parts]
    return Table(name, title, caption, columns, rows, is_wide=len(styles) > 4)


def _users_measure(results: Sequence[Result]) -> Iterator[Table]:
    name, stages = results[0]["analysis"], ("before", "after", "change")
    parts = [
        {"model": result["model"], "measure": words(key)}
        | {stage: estimate(result.get(stage, {}), key) for stage in stages}
        for result in results
        for key in result["after"]
        if not key.endswith("_ci")
    ]
    styles = {"model": "text", "measure": "text"} | dict.fromkeys(stages, "number")
    yield table_of("analysis-" + re.sub(r"\W", "-", name), name, about(results[0]), styles, parts)
