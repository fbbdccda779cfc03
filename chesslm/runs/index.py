"""Reading a study's folder, finished or not, through its `graph.json`."""

from pathlib import Path
from typing import Any

from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import GRAPH, is_done, kind_of, read_result

Row = dict[str, Any]


def read_graph(study: Path) -> dict[str, Any]:
    if kind_of(study) != "study" or not (study / GRAPH).exists():
        raise UserError(f"{study} is not a study folder.")
    return files.read_json(study / GRAPH)


def read_rows(study: Path) -> list[Row]:
    """One row for each scored run and RL checkpoint. `accuracy` is pass@1 on the primary set."""
    graph = read_graph(study)
    rows = []
    for run in graph["runs"]:
        folders = {stage: study / name for stage, name in run["nodes"].items()}
        if not all(map(is_done, folders.values())):
            continue
        pretrain, sft, rl, scores = (
            read_result(folders[s]) for s in ("pretrain", "sft", "rl", "eval")
        )
        validation = {point["step"]: point["pass@1"] for point in rl["curve"]}
        for point in scores["curve"]:
            sources = point["by_source"]
            if graph["primary"] not in sources:
                raise UserError(
                    f"primary={graph['primary']}, but the {scores['split']} puzzles come from "
                    f"{', '.join(sources)}. Choose one of those."
                )
            primary = sources[graph["primary"]]
            rows.append(
                {key: run[key] for key in ("run", "trunk", "seed", "variant", "arm", "probe")}
                | {
                    key: pretrain[key]
                    for key in ("model", "params", "tokens", "val_loss", "val_set")
                }
                | {"pretrain_flops": pretrain["flops"], "sft_flops": sft["flops"]}
                | {key: point[key] for key in ("step", "rl_flops", "rollouts")}
                | {
                    "accuracy": primary["pass@1"],
                    "accuracy_low": primary["pass@1_ci"][0],
                    "accuracy_high": primary["pass@1_ci"][1],
                    "pass_at_k": primary[f"pass@{scores['samples']}"],
                    "k": scores["samples"],
                    "chance": primary["chance"],
                    "val_accuracy": validation[point["step"]],
                }
                | {f"accuracy_{source}": part["pass@1"] for source, part in sources.items()}
                | {key: scores[key] for key in ("split", "synthetic", "may_be_contaminated")}
            )
    return rows


def missing_runs(study: Path) -> list[str]:
    """The runs that `read_rows` leaves out, because they have failed or not finished."""
    runs = read_graph(study)["runs"]
    return [r["run"] for r in runs if not all(is_done(study / n) for n in r["nodes"].values())]
