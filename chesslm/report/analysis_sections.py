"""The sections that show `analyze` folders."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from chesslm.fit.inputs import prefixes_of
from chesslm.report.analysis_tables import about, estimate, table_of, words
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
    caption = " ".join(map(about, results))
    yield table_of("analysis-" + re.sub(r"\W", "-", name), name, caption, styles, parts)
