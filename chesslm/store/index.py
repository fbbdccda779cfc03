"""Reading a study's folder, finished or not, through its `graph.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict, cast

from chesslm.store.code_history import read_history
from chesslm.store.contract import GRAPH, is_done, kind_of, read_manifest, read_result
from chesslm.store.result_fields import PretrainResult
from chesslm.utils import files
from chesslm.utils.errors import UserError

# Columns that a row has only if its scores do: older folders have none of them.
_OPTIONAL_COLUMNS = (
    *("fixed_answer", "rare_accuracy", "legal_move_accuracy", "solution_logprob"),
    *("coverage", "coverage_k"),
)

MAIN_ARM = "main"


class StoredNode(TypedDict):
    name: str
    command: str
    keys: dict[str, Any]
    after: list[str]
    size: str | None
    command_line: str


class StoredRun(TypedDict):
    run: str
    trunk: str
    seed: int
    variant: str | None
    arm: str
    probe: bool
    nodes: dict[str, str]  # by stage: pretrain, sft (unless it is skipped), rl and eval


class StoredGraph(TypedDict):
    primary: str
    runs: list[StoredRun]
    nodes: list[StoredNode]


def read_graph(study: Path) -> StoredGraph:
    if kind_of(study) != "study" or not (study / GRAPH).exists():
        raise UserError(f"{study} is not a study folder.")
    return files.read_json(study / GRAPH)


def read_rows(study: Path) -> list[dict[str, Any]]:
    """One row for each scored run and RL checkpoint, with the columns that `fit` takes."""
    graph = read_graph(study)
    finished = [run for run in graph["runs"] if _is_finished(study, run)]
    code = _code_behind(study, graph)
    return [
        row | {"code": ",".join(sorted(code[run["nodes"]["eval"]]))}
        for run in finished
        for row in _rows_of(study, run, graph["primary"])
    ]


def _code_behind(study: Path, graph: StoredGraph) -> dict[str, set[str]]:
    """For each node, the versions of the code that made it or anything that it was made from."""
    code: dict[str, set[str]] = {}
    for node in graph["nodes"]:
        folder = study / node["name"]
        own = {span["code"] for span in read_history(folder)} if is_done(folder) else set()
        code[node["name"]] = own.union(*(code[name] for name in node["after"]))
    return code


def _rows_of(study: Path, run: StoredRun, primary: str) -> Iterator[dict[str, Any]]:
    folders = {stage: study / name for stage, name in run["nodes"].items()}
    pretrain = cast(PretrainResult, read_result(folders["pretrain"], "pretrain", "import"))
    sft_flops = read_result(folders["sft"], "sft")["flops"] if "sft" in folders else 0
    rl, seed = read_result(folders["rl"], "rl"), read_manifest(folders["pretrain"])["seed"]
    scores = read_result(folders["eval"], "eval")
    validation = {point["step"]: point["pass@1"] for point in rl["curve"]}
    for point in scores["curve"]:
        sources = point["by_source"]
        if primary not in sources:
            raise UserError(
                f"primary={primary}, but the {scores['split']} puzzles come from "
                f"{', '.join(sources)}. Choose one of those."
            )
        yield {
            **{key: value for key, value in run.items() if key != "nodes"},
            "model": pretrain["model"],
            "params": pretrain["params"],
            "tokens": pretrain["tokens"],
            "val_loss": pretrain["val_loss"],
            "val_set": pretrain["val_set"],
            **({"target_loss": pretrain["target_loss"]} if "target_loss" in pretrain else {}),
            "data_order": run["trunk"] if seed is None else str(seed),  # None: it was imported
            "trouble": ",".join([*pretrain.get("trouble", {}), *rl.get("trouble", {})]),
            "pretrain_flops": pretrain["flops"],
            "sft_flops": sft_flops,
            "step": point["step"],
            "rl_flops": point["rl_flops"],
            "rollouts": point["rollouts"],
            "accuracy": sources[primary]["pass@1"],
            "accuracy_low": sources[primary]["pass@1_ci"][0],
            "accuracy_high": sources[primary]["pass@1_ci"][1],
            "pass_at_k": sources[primary][f"pass@{scores['samples']}"],
            "k": scores["samples"],
            "chance": sources[primary]["chance"],
            **{
                key: sources[primary][key]
                for key in _OPTIONAL_COLUMNS
                if sources[primary].get(key) is not None
            },
            "val_accuracy": validation[point["step"]],
            **{f"accuracy_{source}": part["pass@1"] for source, part in sources.items()},
            "split": scores["split"],
            "synthetic": scores["synthetic"],
            "may_be_contaminated": scores["may_be_contaminated"],
        }


def _is_finished(study: Path, run: StoredRun) -> bool:
    return all(is_done(study / name) for name in run["nodes"].values())


def missing_runs(study: Path) -> list[str]:
    """The runs that `read_rows` leaves out, because they have failed or not finished."""
    return [run["run"] for run in read_graph(study)["runs"] if not _is_finished(study, run)]
