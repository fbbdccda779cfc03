"""Where each run of a study keeps its folders, finished or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chesslm.fit.inputs import prefixes_of
from chesslm.model.sizes import SIZES
from chesslm.store import index
from chesslm.store.contract import is_done, kind_of, read_config, read_result
from chesslm.tasks import domains
from chesslm.tasks.domain import Domain
from chesslm.train.settings import PretrainSettings


@dataclass(frozen=True)
class RunFolders:
    name: str
    params: int
    pretraining: list[Path]  # the trunk's folders in order, then the cooldown's
    sft: Path | None
    rl: Path
    scores: Path
    puzzles: Path
    primary: str
    domain: Domain


def find_folders(inputs: Sequence[Path]) -> list[RunFolders]:
    """Every run of every study among the inputs, the smallest first."""
    found = []
    for study, prefix in zip(inputs, prefixes_of(inputs), strict=True):
        if kind_of(study) != "study":
            continue
        graph, domain = index.read_graph(study), domains.get(read_config(study)["task"])
        nodes = {node["name"]: node for node in graph["nodes"]}
        for run in graph["runs"]:
            own = run["nodes"]
            chain = [study / name for name in _pretraining_chain(own["pretrain"], nodes)]
            first = next(filter(is_done, chain), None)
            params = read_result(first)["params"] if first else _planned(nodes[own["pretrain"]])
            made = [name for name in nodes[own["eval"]]["after"] if name != own["rl"]]
            puzzles = study / made[0] if made else Path(nodes[own["eval"]]["keys"]["puzzles"])
            found.append(
                RunFolders(
                    name=prefix + run["run"],
                    params=params,
                    pretraining=chain,
                    sft=study / own["sft"] if "sft" in own else None,
                    rl=study / own["rl"],
                    scores=study / (index.scores_of(study, run) or own["eval"]),
                    puzzles=puzzles,
                    primary=graph["primary"],
                    domain=domain,
                )
            )
    return sorted(found, key=lambda run: run.params)


def _pretraining_chain(last: str, nodes: dict[str, index.StoredNode]) -> list[str]:
    parents = [name for name in nodes[last]["after"] if nodes[name]["command"] == "pretrain"]
    return [*_pretraining_chain(parents[0], nodes), last] if parents else [last]


def _planned(node: index.StoredNode) -> int:
    if node["command"] == "import":  # the nearest size stands in until it is done
        return SIZES[str(node["size"])].params
    keys = node["keys"] | {"out": node["name"]}
    return PretrainSettings.model_validate(keys).architecture().params
