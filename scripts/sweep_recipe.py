"""Pretrain around the recipe: at multiples of its rate or its batch, with all else as it chooses.

    python scripts/sweep_recipe.py out/sweep "games=data/all model=300k tokens=1e6" --lr 0.5 1 2

Each run adds a line to sweep.csv in that folder. docs/results.md has the sweeps behind the rule.
"""

import argparse
import csv
import itertools
from pathlib import Path

from chesslm import commands, stages
from chesslm.utils.files import sha256_of_json

QUICK = ["val_tokens=6e4", "eval_every=1e9", "wandb=disabled"]


def trial(words: list[str], lr: float, batch: float, seed: int, folder: Path) -> dict[str, object]:
    out = folder / sha256_of_json([words, lr, batch, seed])[:12]
    settings = commands.parse("pretrain", [*QUICK, *words, f"seed={seed}", f"out={out}"])
    shape = settings.architecture()
    tokens = round(batch * settings.recipe(shape, gpus=0).batch)
    settings = settings.model_copy(update={"batch_tokens": tokens})
    settings = settings.model_copy(update={"lr": lr * settings.recipe(shape, gpus=0).lr})
    result = stages.execute(commands.get("pretrain"), settings)
    assert result
    keys = " ".join(word for word in words if not word.startswith("games="))
    line = {"keys": keys, "lr_times": lr, "batch_times": batch, "seed": seed, **result["recipe"]}
    return line | {"val_loss": round(result["val_loss"], 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("keys", help="those of `chesslm pretrain`, as one argument")
    parser.add_argument("--lr", type=float, nargs="+", default=[1.0], help="multiples")
    parser.add_argument("--batch", type=float, nargs="+", default=[1.0], help="multiples")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    for seed, batch, lr in itertools.product(given.seeds, given.batch, given.lr):
        line = trial(given.keys.split(), lr, batch, seed, given.folder)
        with (given.folder / "sweep.csv").open("a", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(line), lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerow(line)


if __name__ == "__main__":
    main()
