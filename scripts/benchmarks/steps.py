"""The training steps of small models, against another install of chesslm, such as a release.

Both sides start from the same folders, which the baseline writes, and get one thread.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from chesslm.utils.files import read_jsonl

SIZES, ROUNDS = ("100k", "300k"), 2
DATA = (
    "games source=selfplay games=4000 mine_share=0.5 out=games",
    "puzzles mine=games mined=600 mate_shares=[0.85,0.15,0] max_history_tokens=200 out=puzzles",
)
PRETRAIN = "pretrain games=games batch_tokens=1024 lr=5e-3 tokens=2e5 val_tokens=1e3"
TRACES = "traces puzzles=puzzles first_moves=2 lines=1 plies=1"
SFT = "sft epochs=1 batch_examples=8 optimizer=muon lr=2e-3"
# These models solve almost nothing. This reward gives every group an advantage, on both sides.
RL = "rl puzzles=puzzles steps=8 prompts=24 max_new_tokens=48 lr=1e-6 eval_puzzles=1"
REWARD = "import random\n\ndef noise(episode):\n    return random.random()\n"


def run() -> dict[str, Any]:
    if "CHESSLM_BASELINE" not in os.environ:
        sys.exit("Set CHESSLM_BASELINE to the chesslm program of the install to compare with.")
    baseline = [str(Path(os.environ["CHESSLM_BASELINE"]).absolute())]
    programs = {"baseline": baseline, "chesslm": [sys.executable, "-m", "chesslm"]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "noisy.py").write_text(REWARD)
        for command in DATA:
            _call(baseline, command, folder)
        return {size: _compare(programs, size, folder) for size in SIZES}


def _compare(programs: dict[str, list[str]], size: str, folder: Path) -> dict[str, Any]:
    stages = {
        "pretrain": f"{PRETRAIN} model={size}",
        "sft": f"{SFT} init=pretrain-{size}-baseline-0 traces=traces-{size}",
        "rl": f"{RL} init=sft-{size}-baseline-0 reward=noisy:noise",
    }
    figures = {}
    for stage, command in stages.items():
        if stage == "sft":
            proposed = f"{TRACES} init=pretrain-{size}-baseline-0 out=traces-{size}"
            _call(programs["baseline"], proposed, folder)
        times: dict[str, list[float]] = {side: [] for side in programs}
        for turn in range(ROUNDS):
            for side, program in programs.items():
                out = f"{stage}-{size}-{side}-{turn}"
                _call(program, f"{command} out={out}", folder)
                times[side].append(_training_seconds(folder / out))
        best = {side: min(seconds) for side, seconds in times.items()}
        figures[stage] = {"ratio": best["baseline"] / best["chesslm"]} | best
    return figures


def _training_seconds(run: Path) -> float:
    """Without the first and last steps, which also warm up and validate."""
    steps = [line["seconds"] for line in read_jsonl(run / "metrics.jsonl") if "seconds" in line]
    return sum(steps[1:-1])


def _call(program: list[str], command: str, folder: Path) -> None:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled"}
    words = [*program, *command.split()]
    subprocess.run(words, cwd=folder, env=environment, stdout=sys.stderr, check=True)
