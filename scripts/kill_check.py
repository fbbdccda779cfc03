"""Kill each stage at random moments, rerun it, and compare it with a run that was left alone.

Data, weights and logs must be the same, bar timings. It runs on the CPU, on self-play games.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from chesslm import cli
from chesslm.utils.files import read_json, read_jsonl

TRAINING = "checkpoint_every=2 device=cpu threads=1 wandb=disabled"
STAGES = {
    "games": "games source=selfplay games=3000 mine_share=0.5 workers=1",
    "puzzles": "puzzles mine=games mined=300 mate_shares=[1,0,0] max_history_tokens=120 workers=1",
    "pretrain": f"pretrain games=games model=100k tokens=2e4 batch_tokens=700 {TRAINING}"
    " val_tokens=1000",
    "traces": "traces puzzles=puzzles format=marked_answer wandb=disabled",
    "sft": f"sft init=pretrain traces=traces epochs=1 batch_examples=8 lr=3e-3 {TRAINING}",
    # With a KL term, every step has a gradient.
    "rl": f"rl init=sft puzzles=puzzles steps=9 prompts=6 kl_coef=0.1 {TRAINING}"
    " eval_every=3 eval_puzzles=4",
}
KILLED = ("games", "pretrain", "sft", "rl", "puzzles")
PRELOAD = [
    "chesslm.train.rl.step",
    "chesslm.train.sft",
    "chesslm.train.pretrain",
    "chesslm.domains.chess.games.build_corpus",
]


def work(root: Path, arguments: list[str]) -> None:
    from chesslm.domains.chess.games import build_corpus as games

    games.SHARD_TOKENS = 100_000  # so that a small corpus has shards to resume from
    os.chdir(root)
    with (root / "log").open("a") as log:
        sys.stdout = sys.stderr = log
        cli.run(arguments)


def run(root: Path, stage: str, out: str, kill_after: float | None = None) -> bool:
    """Returns whether the stage was killed before it had finished."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOAD)
    process = context.Process(target=work, args=(root, [*STAGES[stage].split(), f"out={out}"]))
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        sys.exit(f"{stage} failed:\n{(root / 'log').read_text()[-2000:]}")
    return not (root / out / "result.json").exists()


def contents(folder: Path) -> dict[str, Any]:
    logs = {path.name: read_jsonl(path) for path in folder.glob("*.jsonl")}
    timeless = {name: [line | {"seconds": 0} for line in lines] for name, lines in logs.items()}
    result = read_json(folder / "result.json") | {"tokens_per_second": 0}
    return timeless | {"result": result, "files": read_json(folder / "manifest.json")["files"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as name:
        root, seconds = Path(name), {}
        for stage in STAGES:
            run(root, stage, stage)
        for turn, stage in enumerate(KILLED[: arguments.kills]):
            started = time.monotonic()
            run(root, stage, f"{stage}-timed")  # now that the compiled code is cached
            seconds[stage] = time.monotonic() - started
            wanted = len(range(turn, arguments.kills, len(KILLED)))
            kills = runs = 0
            while kills < wanted:
                out, runs = f"{stage}-{runs}", runs + 1
                while kills < wanted and run(
                    root, stage, out, rng.uniform(0.1, 1) * seconds[stage]
                ):
                    kills += 1
                run(root, stage, out)
                if contents(root / out) != contents(root / stage):
                    sys.exit(f"{stage} differs after being killed.")
            print(f"{stage}: {kills} kills in {runs} runs, each equal to the run left alone")


if __name__ == "__main__":
    main()
