"""Time chesslm and the tool a researcher would use instead, in turn, on the same work.

Run it on an idle machine, after `pip install -e ".[bench]"`. docs/performance.md has the method.
"""

import argparse
import importlib
import inspect
import json
import platform
from typing import Any

BENCHMARKS = {
    "batches": "pretraining's and SFT's batches, from a cold disk to the tensors",
    "host": "the host's work that a GPU would wait for, in RL's step and in eval",
    "pgn": "PGN to shards, against the Rust reader, pgn-extract and python-chess",
    "pretrain": "tokens a second, against transformers' Qwen3",
    "recipe": "time to a fixed validation loss, against the paper's recipe",
    "rl": "a GRPO step, against TRL",
    "sample": "sampling, against transformers' generate",
    "steps": "small models' training steps, against another install of chesslm",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = "; ".join(f"{name}: {summary}" for name, summary in BENCHMARKS.items())
    parser.add_argument("benchmark", choices=BENCHMARKS, help=names)
    parser.add_argument("--precision", choices=["fp32", "bf16"], help="default: bf16 on a GPU")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda: for pretrain and rl"
    )
    parser.add_argument("--json", action="store_true", help="end with the figures as one line")
    arguments = parser.parse_args()

    run = importlib.import_module(f"benchmarks.{arguments.benchmark}").run
    taken, is_gpu = inspect.signature(run).parameters, arguments.device == "cuda"
    if is_gpu and "device" not in taken:
        parser.error(f"{arguments.benchmark} runs only on a CPU")
    arguments.precision = arguments.precision or ("bf16" if is_gpu else "fp32")
    figures = run(**{name: getattr(arguments, name) for name in taken})
    figures["python"] = platform.python_version()
    show(figures)
    if arguments.json:
        print(json.dumps(figures))


def show(figures: dict[str, Any], indent: str = "") -> None:
    for name, value in figures.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            show(value, indent + "  ")
        else:
            print(f"{indent}{name}: {f'{value:,.4g}' if isinstance(value, float) else value}")


if __name__ == "__main__":
    main()
