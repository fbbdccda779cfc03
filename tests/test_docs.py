"""The manual's commands, in a reader's order, on small stand-ins for a reader's files."""

import contextlib
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
import zstandard

from chesslm import cli, commands
from chesslm.config.command import load_keys, read_conf
from chesslm.domains.chess.games.game_batch import stored_batches
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.math.arithmetic import word_problems
from chesslm.utils.files import read_json
from tests.fit.planted import World, write_csv

ROOT = Path(__file__).parents[1]
FIRST = ["tutorial", "data", "training", "studies", "extending", "statistics"]
PAGES = [*dict.fromkeys([*(ROOT / f"docs/{n}.md" for n in FIRST), *sorted(ROOT.glob("docs/*.md"))])]
PAGES += [ROOT / "README.md", ROOT / "CHANGELOG.md"]
# These need a network, a cluster, a terminal or hours: they are only parsed.
TOO_DEAR = re.compile(
    r"source=lichess|HuggingFaceTB|pavelslab|imported=|/scratch|smol|^(uci|doctor)|^(torchrun|srun)|pdb"
)
# tests/study/ runs their like.
PLANNED_ONLY = re.compile(r"study=(docs|math|matched)|dry_run|analyses\.|target_losses")
SMALLER = {
    "games": "mine_share=0.3 val_share=0.03",
    "puzzles": "mined=60 mate_shares=[1,0,0] val_share=0.2 test_share=0.2",
    "text": "val_share=0.1 vocab_size=300",
    "pretrain": "val_tokens=1000",
    "traces": "examples=16",
    "sft": "epochs=1",
    "rl": "steps=1 prompts=2 eval_puzzles=2",
    "eval": "limit=4 coverage_k=16",
    "analyze": "samples=2 limit=4",
}
SMALLER_STUDY = "eval.limit=4 rl.eval_puzzles=2 prompt=position"
SMALLER_GRIDS = {"out/demo": "sizes=[100k,300k] budgets=[4000,8000]", "out/mine": "budgets=[8000]"}


def commands_in(page):
    """Each line that runs chesslm, and its arguments."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ").replace("$DATA", "games=my-games/")
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    lines += re.findall(r"`(chesslm \w+ [^`\n]*=[^`.\n][^`\n]*)`", text)
    for line in lines:
        words = shlex.split(line, comments=True)
        if "chesslm" in words and not line.startswith(("git ", "chesslm COMMAND")):
            yield line.removeprefix("chesslm "), words[words.index("chesslm") + 1 :]


def smaller_study(words, preset):
    """A new study takes the tiny preset. One that has begun is run as it was typed."""
    keys = dict(word.partition("=")[::2] for word in words)
    out = keys.get("out", "out/demo")
    if Path(out).exists():
        return ["study", *words]
    own = [word for word in words if not word.startswith("study=")]
    return [
        "study",
        preset,
        f"out={out}",
        *own,
        *SMALLER_STUDY.split(),
        *SMALLER_GRIDS[out].split(),
    ]


def smaller(command, *words):
    def hundredth(word):
        return re.sub(r"(?<=tokens=\de)\d", lambda power: str(int(power[0]) - 2), word)

    first = ["tokens=1e4"] if command == "pretrain" and "like=" not in words[0] else []
    words = map(hundredth, words) if command == "pretrain" else words
    return [command, *first, *words, *SMALLER.get(command, "").split()]


def write_a_readers_files(all_games):
    boards = [board_after(moves) for batch in stored_batches(all_games) for moves in batch.moves()][
        ::2
    ]
    games = [" ".join(move.uci() for move in board.move_stack) for board in boards]
    pgn = "".join(f'[Site "lichess.org/{i:08}"]\n\n{moves} *\n\n' for i, moves in enumerate(games))
    for folder in ("my-games", "math", "web"):
        Path(folder).mkdir()
    Path("my-games/all.pgn").write_text(pgn)
    Path("games.pgn.zst").write_bytes(zstandard.compress(pgn.encode()))
    rows = ["PuzzleId,FEN,Moves,GameUrl"]
    for i, board in enumerate(boards[:40]):
        line = " ".join([board.pop().uci(), board.pop().uci()][::-1])
        rows.append(f"p{i},{board.fen()},{line},https://lichess.org/{i:08}")
    Path("puzzles.csv").write_text("\n".join(rows))
    write_csv(Path("runs.csv"), World(seeds=(1, 1, 1)).rows(np.random.default_rng(0)))
    problems = word_problems("docs", 0, [0, 0, 1])
    for name in ("gsm8k-train", "gsm8k-test", "math/a", "web/a"):
        records = [
            {"question": p.question, "answer": f"So.\n#### {p.answer}", "text": p.question}
            for p in (next(problems) for _ in range(20 if "test" in name else 400))
        ]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    pages = [(ROOT / f"docs/{n}.md").read_text(encoding="utf-8") for n in ("tutorial", "extending")]
    code = [re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] for page in pages]
    Path("mine.py").write_text("\n\n".join(code))


@pytest.fixture(scope="module")
def desk(all_games, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("desk")):
        Path("docs").symlink_to(ROOT / "docs")
        write_a_readers_files(all_games)
        yield


def run_commands_of(page, preset):
    for line, typed in commands_in(page):
        words = [
            re.sub(r"300k-[\d.]+M", "300k-8k", word).replace("step=50", "step=0") for word in typed
        ]
        if words == ["--help"]:
            cli.run(words)
        elif TOO_DEAR.search(line):
            elsewhere = [word.replace("out=", "out=unused/") for word in words[1:]]
            commands.parse(words[0], elsewhere)
        elif words[0] == "study" and PLANNED_ONLY.search(line):
            cli.run([*typed, "out=out/planned", "dry_run=true"])
        elif words[0] == "study":
            cli.run(smaller_study(words[1:], preset))
        else:
            cli.run(smaller(*words))


def test_the_commands_run_in_a_readers_order(desk, preset, in_this_process):
    for page in PAGES:
        print(page.name)
        run_commands_of(page, preset)
    assert "+ <sep>" in Path("runs/checks/preview.txt").read_text()
    wordiness = read_json(Path("runs/wordiness/result.json"))
    assert wordiness["after"]["tokens"] >= 1 and wordiness["change"].keys() >= {"lines_ci"}
    assert "legal_bonus" in Path("out/mine/report/tables/arms.csv").read_text()


@pytest.mark.parametrize(
    ("study", "margin", "headline"),
    [
        ("ladder", 0.02, "level"),
        ("histories", 0.02, "level"),
        ("demo", 0.02, "level"),
        ("math", 0.02, "level"),
        ("matched", 0.01, "loss_is_enough"),
    ],
)
def test_the_published_effects_follow_from_the_scores(chesslm, shared, study, margin, headline):
    scores = ROOT / f"docs/results/{study}.csv"
    fit = chesslm("fit", input=scores, margin=margin, out=shared / study)
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8").replace("−", "-")
    value, low, high = (100 * each for each in fit["questions"][headline]["effect"].values())
    assert f"{value:.1f} points ({low:.1f} to {high:.1f})" in page


def test_the_published_answers_follow_from_the_scores(chesslm, shared):
    fit = chesslm("fit", input=ROOT / "docs/results/ladder.csv", margin=0.02, out=shared / "ladder")
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    for name, question in fit["questions"].items():
        assert re.search(rf"^\| \[?`{name}`[^|]*\| \**`{question['answer']}`", page, re.MULTILINE)


def test_the_published_prediction_is_recorded_and_follows_from_the_scores(chesslm, shared):
    rows = (ROOT / "docs/results/ladder.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    (shared / "smaller.csv").write_text("".join(row for row in rows if not row.startswith("5m-")))
    chesslm("fit", input=shared / "smaller.csv", margin=0.02, out=shared / "smaller")
    plan = chesslm("plan", input=shared / "smaller", model="5m", tokens=8e6, out=shared / "plan")
    recorded = read_json(ROOT / "docs/results/5m-8M-prediction.json")
    assert plan["accuracy"] == pytest.approx(recorded["accuracy"], abs=1e-3)
    low, high = (100 * each for each in recorded["intervals"]["accuracy"])
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert f"{recorded['accuracy']:.1%} ({low:.1f} to {high:.1f})" in page


def test_the_table_of_sweeps(desk, preset):
    table = (ROOT / "docs/studies.md").read_text(encoding="utf-8").partition("## Sweeps")[2]
    rows = re.findall(r"\| `([^`]+)` \|$", table, re.MULTILINE)
    for keys in rows:
        grid = [preset, "sizes=[100k,300k]", "budgets=[4e5]", "prompt=position", "out=out/planned"]
        cli.run(["study", *grid, *shlex.split(keys), "dry_run=true"])
    assert len(rows) >= 7


def test_the_reference_is_what_the_configs_give():
    reference = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    written = reference["PAGE"].read_text(encoding="utf-8")
    assert written == reference["page"](), "Run scripts/write_reference.py."
    for name, command in commands.table().items():
        section = written.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        own = yaml.safe_load(section.split("```")[1].removeprefix("yaml"))
        for group, title in reference["SHARED"].items():
            own |= yaml.safe_load(read_conf(group)) if f"[{title}]" in section else {}
        assert own.keys() - {"defaults"} == load_keys(command.defaults).keys()


def test_the_manual_can_be_read_in_an_hour():
    pages = [page for page in PAGES if page.name not in ("reference.md", "CHANGELOG.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 20_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target if target else page).read_text(encoding="utf-8")
        titles = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles),
        ]
    for name in re.findall(r"\b\w+(?:/\w+)+\.(?:py|sh|sbatch)\b", text):
        assert (ROOT / name).exists() or (ROOT / "chesslm" / name).exists(), name
