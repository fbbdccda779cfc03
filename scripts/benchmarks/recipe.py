"""Training time to a fixed validation loss, against the paper's recipe, at two sizes.

The loss to reach is what the paper's recipe gets from 1M tokens. Ours is run to the end of its
cooldown at rising budgets, and the first that does as well counts.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import workloads
from chesslm import cli
from chesslm.utils.files import read_json

# The paper's best rate and batch at each size, of three or four rates. Ours takes no keys.
PAPERS = {"300k": "batch_tokens=1024 lr=4e-3", "1m": "batch_tokens=1024 lr=2e-3"}
BUDGETS = (100_000, 125_000, 160_000, 200_000, 250_000, 320_000, 400_000, 500_000, 1_000_000)


def run(precision: str) -> dict[str, Any]:
    if "CHESSLM_TEST_DATA" not in os.environ:
        sys.exit("Set CHESSLM_TEST_DATA to a folder whose games/ holds real games.")
    games = Path(os.environ["CHESSLM_TEST_DATA"], "games").absolute()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(sys.stderr),
    ):
        cli.run(["games", f"input={games}", "out=games"])
        figures = {size: compare(size, precision) for size in PAPERS}
    return figures | workloads.conditions(precision)


def compare(size: str, precision: str) -> dict[str, Any]:
    shared = f"games=games model={size} val_tokens=6e4 precision={precision} wandb=disabled"

    def pretrain(keys: str, out: str) -> dict[str, float]:
        cli.run(["pretrain", *shared.split(), *keys.split(), f"out={size}-{out}"])
        result = read_json(Path(f"{size}-{out}", "result.json"))
        seconds = result["tokens"] / result["tokens_per_second"]
        return {"tokens": result["tokens"], "val_loss": result["val_loss"], "seconds": seconds}

    paper = pretrain(f"recipe=study {PAPERS[size]} tokens=1e6", "paper")
    for budget in BUDGETS:
        ours = pretrain(f"tokens={budget}", str(budget))
        if ours["val_loss"] <= paper["val_loss"]:
            return {"ratio": paper["seconds"] / ours["seconds"], "chesslm": ours, "paper": paper}
    return {"ratio": None, "chesslm": ours, "paper": paper}
