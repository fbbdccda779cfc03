"""The report's section for `analysis=board`."""

from collections.abc import Iterator

from chesslm.domains.chess.analyses.result_figures import estimates_series
from chesslm.report.analysis_tables import estimate, table_of
from chesslm.report.figure import MUTED, Axis, Figure, reference_line
from chesslm.report.plots import COLOURS
from chesslm.report.tabulate import Table
from chesslm.store.contract import Result


def section(results: list[Result]) -> Iterator[Figure | Table]:
    best = results[0]
    layers = list(range(len(best["after"]["by_layer"])))
    looks = {
        "random_init": ("random weights", MUTED),
        "before": ("before RL", COLOURS[0]),
        "after": ("after RL" if best["has_rl"] else "the model", COLOURS[1]),
    }
    series = [reference_line([0, layers[-1]], [best["commonest_piece"]] * 2, "commonest piece")]
    for name, (legend, colour) in looks.items():
        cells = [estimate(each, "accuracy") for each in best.get(name, {}).get("by_layer", [])]
        series += estimates_series(layers, cells, style="joined", legend=legend, colour=colour)
    kind = "synthetic " * best["synthetic"] + best["split"]
    caption = (
        f"{best['model']}, on {best['positions']:,} positions from the games of {kind} puzzles, "
        "with 95% intervals over games. Only what lies above random weights was learnt."
    )
    x, y = Axis("Layer (0 is the embedding)", ticks=layers), Axis("Squares read right", "percent")
    yield Figure("board-probe", "Does it know the board?", caption, x, y, series)

    parts = [
        result[stage]
        | {"model": result["model"], "RL": stage if result["has_rl"] else "none"}
        | {"random_init": result["random_init"]["probe_accuracy"]}
        | {"commonest_piece": result["commonest_piece"]}
        for result in results
        for stage in ("before", "after")
        if stage in result
    ]
    styles = {"model": "text", "RL": "text", "layer": "count", "probe_accuracy": "percent"}
    styles |= {"over_random_init": "signed", "random_init": "percent", "commonest_piece": "percent"}
    caption = "Each model's best layer, chosen on other games than those that score it."
    yield table_of("board-probes", "Linear probes of the board", caption, styles, parts)
