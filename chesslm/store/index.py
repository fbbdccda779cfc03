"""Reading a study's folder, finished or not, through its `graph.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict, cast

from chesslm.store import migrate
from chesslm.store.code_history import read_history
from chesslm.store.contract import GRAPH, is_done, kind_of, read_manifest, read_result
from chesslm.store.result_fields import PretrainResult
from chesslm.utils import files
from chesslm.utils.errors import UserError

# Columns that a row has only if its scores do.
_OPTIONAL_COLUMNS = (
    *("fixed_answer", "rare_accuracy", "legal_move_accuracy", "solution_logprob"),
    *("coverage", "coverage_k", "random_check", "safe_check"),
)

MAIN_ARM = "main"


class StoredNode(TypedDict):
    name: str
    command: str
    keys: dict[str, Any]  # every one but `out`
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
    last_eval: str | None  # its finished scores at other `rl.steps`, which stand until those do


class StoredGraph(TypedDict):
    format_version: int
    primary: str
    runs: list[StoredRun]
    nodes: list[StoredNode]


def read_graph(study: Path) -> StoredGraph:
    if kind_of(study) != "study" or not (study / GRAPH).exists():
        raise UserError(f"{study} is not a study folder.")
    return cast(StoredGraph, migrate.graph(files.read_json(study / GRAPH)))


def read_rows(study: Path) -> list[dict[str, Any]]:
    """One row for each scored run and RL checkpoint, with the columns that `fit` takes."""
    graph = read_graph(study)
    code, probed = _code_behind(study, graph), _probe_accuracies(study, graph)
    return [
        row | {"code": ",".join(sorted(code[run["nodes"]["eval"]]))}
        for run in graph["runs"]
        if (folders := _folders_of(study, run))
        for row in _rows_of(folders, run, graph["primary"], probed)
    ]


def missing_runs(study: Path) -> list[str]:
    """The runs that `read_rows` leaves out, because they have failed or not finished."""
    return [run["run"] for run in read_graph(study)["runs"] if not _folders_of(study, run)]


def read_troubles(study: Path) -> dict[str, dict[str, str]]:
    """For each finished stage of a run that has any, a sentence under each code."""
    names = [name for run in read_graph(study)["runs"] for name in run["nodes"].values()]
    found = {
        name: read_result(study / name).get("trouble") for name in names if is_done(study / name)
    }
    return {name: trouble for name, trouble in found.items() if trouble}


def is_at_its_end(study: Path, node: StoredNode) -> bool:
    """Whether a node is done, and not only with a result for other `steps`."""
    folder, steps = study / node["name"], node["keys"].get("steps")
    return is_done(folder) and read_manifest(folder)["settings"].get("steps") == steps


def scores_of(study: Path, run: StoredRun) -> str | None:
    """The finished `eval` node that scored the run's RL as it now stands, if there is one."""
    rl = _digest(study / run["nodes"]["rl"])
    for name in filter(None, [run["nodes"]["eval"], run["last_eval"]]):
        if is_done(study / name) and read_manifest(study / name)["inputs"]["init"] == rl:
            return name
    return None


def _digest(folder: Path) -> str | None:
    return read_manifest(folder)["digest"] if is_done(folder) else None


def _folders_of(study: Path, run: StoredRun) -> dict[str, Path] | None:
    """By stage, or None if the run is unfinished. Each is the one that the next was made from."""
    if not (scores := scores_of(study, run)):
        return None
    folders = {"eval": study / scores, "rl": study / run["nodes"]["rl"]}
    child = folders["rl"]
    for stage in [each for each in ("sft", "pretrain") if each in run["nodes"]]:
        name, wanted = run["nodes"][stage], read_manifest(child)["inputs"]["init"]
        places = [study / name, *migrate.set_aside_elsewhere(study, name)]
        parent = next((place for place in places if _digest(place) == wanted), None)
        if not parent and is_done(study / name):
            raise UserError(
                f"{study / name} is no longer what {child} was made from, so their figures "
                f"do not belong together. Restore it, or run the study with rerun_from={stage}."
            )
        if not parent:
            return None
        folders[stage] = child = parent
    return folders


def _code_behind(study: Path, graph: StoredGraph) -> dict[str, set[str]]:
    """For each node, the versions of the code that made it or anything that it was made from."""
    code: dict[str, set[str]] = {}
    for node in graph["nodes"]:
        folder = study / node["name"]
        own = {span["code"] for span in read_history(folder)} if is_done(folder) else set()
        code[node["name"]] = own.union(*(code[name] for name in node["after"]))
    return code


def _probe_accuracies(study: Path, graph: StoredGraph) -> dict[str, float]:
    """By the digest of each RL run that was probed for the board, its figure before RL."""
    found = {}
    for node in graph["nodes"]:
        if node["keys"].get("analysis") == "board" and is_done(folder := study / node["name"]):
            result, run = read_result(folder), read_manifest(folder)["inputs"]["init"]
            found[run] = (result.get("before") or result["after"])["probe_accuracy"]
    return found


def _derived_columns(scores: dict[str, Any]) -> dict[str, float | None]:
    faults = sum(scores[f"{stop}_rate"] for stop in ("illegal", "malformed", "truncated"))
    columns: dict[str, float | None] = {"legal_rate": max(0.0, 1 - faults)}
    if scores.get("trace_truth") is not None:
        low, high = scores["trace_truth_ci"] or (None, None)
        columns |= {"trace_truth": scores["trace_truth"]}
        columns |= {"trace_truth_low": low, "trace_truth_high": high}
    return columns


def _rows_of(
    folders: dict[str, Path], run: StoredRun, primary: str, probed: dict[str, float]
) -> Iterator[dict[str, Any]]:
    pretrain = cast(PretrainResult, read_result(folders["pretrain"], "pretrain", "import"))
    sft = read_result(folders["sft"]) if "sft" in folders else {}
    rl, seed = read_result(folders["rl"], "rl"), read_manifest(folders["pretrain"])["seed"]
    scores = read_result(folders["eval"], "eval")
    trouble = pretrain.get("trouble", {}) | sft.get("trouble", {}) | rl["trouble"]
    scored = read_manifest(folders["eval"])
    test_set = [scored["inputs"]["puzzles"], scores["split"], primary, scored["settings"]["limit"]]
    if (temperature := scored["settings"]["temperature"]) != 1:  # pass@1 depends on it
        test_set.append(temperature)
    validation = {point["step"]: point["pass@1"] for point in rl["curve"]}
    probe = probed.get(scored["inputs"]["init"])
    for point in scores["curve"]:
        sources = point["by_source"]
        if primary not in sources:
            raise UserError(
                f"primary={primary}, but the {scores['split']} puzzles come from "
                f"{', '.join(sources)}. Choose one of those."
            )
        yield {
            **{key: value for key, value in run.items() if key not in ("nodes", "last_eval")},
            "model": pretrain["model"],
            "params": pretrain["params"],
            "tokens": pretrain["tokens"],
            "val_loss": pretrain["val_loss"],
            "val_set": pretrain["val_set"],
            "weights": pretrain["weights_sha256"][:16],
            "test_set": files.sha256_of_json(test_set)[:16],
            **({"target_loss": pretrain["target_loss"]} if "target_loss" in pretrain else {}),
            "data_order": run["trunk"] if seed is None else str(seed),  # None: it was imported
            "trouble": ",".join(trouble),
            "pretrain_flops": pretrain["flops"],
            "sft_flops": sft.get("flops", 0),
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
            **_derived_columns(sources[primary]),
            **({"probe_accuracy": probe} if probe is not None and point["step"] == 0 else {}),
            "val_accuracy": validation[point["step"]],
            **{f"accuracy_{source}": part["pass@1"] for source, part in sources.items()},
            "split": scores["split"],
            "synthetic": scores["synthetic"],
            "may_be_contaminated": scores["may_be_contaminated"],
        }
