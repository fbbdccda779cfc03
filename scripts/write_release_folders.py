"""Write a tiny folder of every kind, as this version writes it, to tests/releases/VERSION.tar.xz.

Run it once for each release. `tests/releases/test_releases.py` holds later versions to all of them.
"""

import contextlib
import io
import os
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import chesslm
from chesslm import cli, commands, stages
from chesslm.model.sizes import SIZES, Architecture
from chesslm.report import page
from chesslm.study import launch as run
from chesslm.train.learner import Learner
from chesslm.utils import files
from chesslm.utils.errors import Interrupted

ARCHIVE = Path(__file__).parents[1] / "tests" / "releases" / f"{chesslm.__version__}.tar.xz"
_SMALL = (
    "sizes=[100k] budgets=[2000] seeds=1 trunk_share=0.75 pretrain.batch_tokens=500 "
    "pretrain.warmup_tokens=500 pretrain.val_tokens=600 traces.examples=8 rl.steps=1 rl.prompts=2 "
    "rl.eval_samples=2 eval.samples=2"
)
_FEW_GAMES = (
    "corpus.games=150 corpus.mine_share=0.5 corpus.val_share=0.05 "
    "puzzle_set.mined=60 puzzle_set.val_share=0.25 puzzle_set.test_share=0.25"
)
COMMANDS = [
    f"study {_SMALL} {_FEW_GAMES} prompt=history proposer.tokens=1000 "
    "pick_rates.sft=[1e-3,2e-3] analyses.policy=* analyze.samples=2 out=chess",
    f"study {_SMALL} {_FEW_GAMES} analyses.board=* out=positions",
    f"study study=math {_SMALL} text.tokens=5000 text.vocab_size=300 "
    "text.val_share=0.1 problems.problems=40 out=math",
    "export init=chess/rl/100k-2k-s0 scores=chess/eval/100k-2k-s0-1-test out=export",
    "import input=export out=import",
    "doctor parts=sft/100k out=doctor",
    "fit input=runs.csv out=fit",
    "plan input=fit flops=1e14 out=plan",
    "rl init=chess/sft/100k-2k-s0 puzzles=chess/puzzles steps=1 prompts=2 "
    "reward=my_reward:short keep_optimizer=true out=rl",
    "rl branch=rl step=1 steps=2 algorithm=dapo sampling_rounds=2 out=branch",
    f"study {_SMALL} games=chess/games/clean puzzles=chess/puzzles target_losses=[4.38] "
    "prompt=history traces.format=marked_answer arms.rloo={rl.algorithm:rloo} out=matched",
]
UNFINISHED = (
    "pretrain games=chess/games/clean init=chess/trunk/100k-1.5k-s0 tokens=3000 batch_tokens=500 "
    "out=unfinished"
)
SHOWN = (
    "chess/games/clean",
    "chess/puzzles",
    "positions/puzzles",
    "math/text/clean",
    "math/problems",
)
REWARD = """def short(episode):
    assert episode.stop and episode.response and episode.problem["solution"]
    return episode.progress - episode.sampled_tokens / 100
"""


def printed(line: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        cli.run(line.split())
    return text.getvalue()


def write_folders() -> None:
    rows = [
        f"{n}-{t},{n:g},{t:g},{3 * n**-0.1 + 20 * t**-0.3},{c:g},{(n * t * c) ** 0.05 / 150}"
        for n in (1e5, 3e5)
        for t in (1e6, 4e6)
        for c in (1e12, 1e13)
    ]
    Path("runs.csv").write_text("\n".join(["run,params,tokens,val_loss,rl_flops,accuracy", *rows]))
    Path("my_reward.py").write_text(REWARD)
    for line in COMMANDS:
        printed(line)

    def stop_after(*arguments: Any) -> Any:
        os.kill(os.getpid(), signal.SIGTERM)
        return update(*arguments)

    update = Learner.update
    with mock.patch.object(Learner, "update", stop_after), contextlib.suppress(Interrupted):
        printed(UNFINISHED)
    expected = {
        "commands": COMMANDS,
        "unfinished": UNFINISHED,
        "keys": {name: each.default_keys() for name, each in commands.table().items()},
        "shown": {name: printed(f"show input={name}") for name in SHOWN},
        "rows": chesslm.load_study("chess"),
        "after_e4": chesslm.load_model("import").move_probabilities("e4"),
        "other_models": {
            name: chesslm.load_model(name).move_probabilities("e4")
            for name in ["positions/rl/100k-2k-s0"]
        },
    }
    files.write_json(Path("expected.json"), expected)


def main() -> None:
    if ARCHIVE.exists():
        sys.exit(f"{ARCHIVE} exists. A released version's folders are never written again.")
    os.environ["WANDB_MODE"] = "disabled"
    sys.dont_write_bytecode = True

    def run_here(nodes: list, flops: dict, study: Path, workers: int) -> list:
        for node in nodes:
            stages.execute(stages.table()[node.command], node.settings)
        return []

    # To keep the archive small: a narrow model, and pages without the plotting library.
    with (
        mock.patch.dict(SIZES, {"100k": Architecture(1, 8, 16, 1, 1, head_size=8)}),
        mock.patch.object(page, "get_plotlyjs", str),
        mock.patch.object(run, "run_locally", run_here),
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        write_folders()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(".")


if __name__ == "__main__":
    main()
