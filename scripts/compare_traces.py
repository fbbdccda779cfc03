"""Compare a study's trace formats at equal rollouts, and at equal sampled tokens.

Tokens are those of RL's responses. Scores between checkpoints, or between two k, are interpolated.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chesslm.store import index
from chesslm.store.contract import read_result
from chesslm.utils import files

KS = (1, 2, 4, 8, 16)


class Run(NamedTuple):
    """Axis C is the checkpoints, and K the entries of KS."""

    pass_CK: np.ndarray
    tokens_C: np.ndarray  # sampled in RL so far
    length: float  # of a response, at RL's last step


def read_run(study: Path, nodes: dict[str, str], source: str) -> Run:
    curve = read_result(study / nodes["eval"])["curve"]
    steps = files.read_jsonl(study / nodes["rl"] / "metrics.jsonl")
    lengths = np.array([step["response_tokens"] for step in steps if "response_tokens" in step])
    rollouts = curve[-1]["rollouts"] / len(lengths)
    return Run(
        np.array([[point["by_source"][source][f"pass@{k}"] for k in KS] for point in curve]),
        np.array([rollouts * lengths[: point["step"]].sum() for point in curve]),
        lengths[-1],
    )


def figures(run: Run, rl_tokens: float, test_tokens: float) -> dict[str, float]:
    def after_equal_rl(k: int) -> float:
        return np.interp(rl_tokens, run.tokens_C, run.pass_CK[:, KS.index(k)])

    tries = test_tokens / run.length
    return {
        "tokens": run.length,
        "pass@1 SFT": 100 * run.pass_CK[0, 0],
        "pass@1 RL": 100 * run.pass_CK[-1, 0],
        "pass@16 SFT": 100 * run.pass_CK[0, -1],
        "pass@16 RL": 100 * run.pass_CK[-1, -1],
        "pass@1 at equal RL tokens": 100 * after_equal_rl(1),
        "pass@16 at equal RL tokens": 100 * after_equal_rl(16),
        "solved in equal test tokens": 100 * np.interp(np.log(tries), np.log(KS), run.pass_CK[-1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="a finished study, with eval.samples=16")
    study = parser.parse_args().study
    graph = index.read_graph(study)
    nodes = {node["name"]: node for node in graph["nodes"]}
    writers = {name for name, node in nodes.items() if node["command"] == "traces"}
    by_format = defaultdict(list)
    for stored in graph["runs"]:
        (traces,) = (name for name in nodes[stored["nodes"]["sft"]]["after"] if name in writers)
        run = read_run(study, stored["nodes"], graph["primary"])
        by_format[read_result(study / traces)["format"]].append(run)
    every = [run for runs in by_format.values() for run in runs]
    rl_tokens = min(run.tokens_C[-1] for run in every)
    test_tokens = KS[-1] * min(run.length for run in every)
    print(f"Equal tokens are {rl_tokens:,.0f} in RL, and {test_tokens:.0f} for a test puzzle.")
    for name, runs in by_format.items():
        print(f"{name}: the mean and standard deviation of {len(runs)} runs")
        rows = [figures(run, rl_tokens, test_tokens) for run in runs]
        for key in rows[0]:
            values = [row[key] for row in rows]
            print(f"  {key:30}{np.mean(values):6.1f} ± {np.std(values, ddof=1):.1f}")


if __name__ == "__main__":
    main()
