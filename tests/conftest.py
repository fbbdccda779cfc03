import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from chesslm import cli
from chesslm.study import launch as study_run
from tests.nodes import run_node

os.environ["WANDB_MODE"] = "disabled"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
sys.dont_write_bytecode = True  # tests edit modules within a second, which its cache would miss

# For tests that need a model of a certain strength, so that retuning the recipe leaves them alone.
FIXED_RECIPE = {"parameterisation": "standard", "lr": 6e-3, "weight_decay": 0.1, "momentum": 0.95}
MODEL_COMMANDS = ("pretrain", "traces", "sft", "rl", "eval")
SLOWEST_FILES = ("test_slurm", "test_study", "test_third_domain", "test_scripts", "test_docs")


def pytest_configure(config):
    """Only the tests marked `gpu` allow for a GPU's rounding."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "gpu":
        import torch

        has_gpu = torch.cuda.is_available()
        device = torch.cuda.get_device_name() if has_gpu else "the CPU: TORCH SEES NO GPU"
        terminalreporter.write_line(f"These tests ran on {device}.")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no core waits for one of them at the end."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.fixture(autouse=True)
def forget_users_modules(tmp_path_factory):
    """Users' commands each get a new process. Tests share one, and may reuse a module's name."""
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).is_relative_to(tmp_path_factory.getbasetemp()):
            del sys.modules[name]


@pytest.fixture(scope="session")
def real_data():
    if "CHESSLM_TEST_DATA" not in os.environ:
        pytest.skip("set CHESSLM_TEST_DATA to a folder of real games and puzzles")
    return Path(os.environ["CHESSLM_TEST_DATA"])


@pytest.fixture(scope="session")
def chesslm(pytestconfig):
    """Run a command in this process; returns its result.json, if it writes one."""

    def run(command, *words, **keys):
        if pytestconfig.option.markexpr == "gpu" and command in MODEL_COMMANDS:
            keys = {"micro_tokens": 4096, "cache_tokens": 1 << 16} | keys  # quick
        cli.run([command, *words, *(f"{key}={value}" for key, value in keys.items())])
        result = Path(keys.get("out", "")) / "result.json"
        return json.loads(result.read_text()) if result.exists() else None

    return run


@pytest.fixture
def show(chesslm, capsys):
    def run(path, **keys):
        capsys.readouterr()
        chesslm("show", input=path, **keys)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def tiny_model(request):
    """Random weights, large enough that positions, masks and every norm change the output."""
    import torch

    from chesslm.model.sizes import Architecture
    from chesslm.model.transformer import Transformer

    torch.manual_seed(0)
    kv_heads = getattr(request, "param", 2)
    model = Transformer(Architecture(2, 32, 48, 4, kv_heads, head_size=16, vocab_size=85))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.ndim == 1), std=0.2)
    return model


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="session")
def all_games(chesslm, shared):
    chesslm(
        "games", source="selfplay", games=1500, mine_share=0.4, val_share=0.02, out=shared / "all"
    )
    return shared / "all"


@pytest.fixture(scope="session")
def puzzles(chesslm, shared, all_games):
    keys = {"mined": 200, "max_history_tokens": 130, "val_share": 0.15, "test_share": 0.15}
    chesslm("puzzles", mine=all_games, mate_shares="[0.7,0.3,0]", **keys, out=shared / "puzzles")
    return shared / "puzzles"


@pytest.fixture(scope="session")
def games(chesslm, shared, all_games, puzzles):
    chesslm("games", input=all_games, exclude=puzzles, out=shared / "games")
    return shared / "games"


@pytest.fixture(scope="session")
def pretrained(chesslm, shared, games):
    keys = FIXED_RECIPE | {"tokens": 1e5, "batch_tokens": 768}
    chesslm("pretrain", games=games, model="100k", **keys, out=shared / "base")
    return shared / "base"


@pytest.fixture(scope="session")
def traces(chesslm, shared, pretrained, puzzles):
    chesslm("traces", init=pretrained, puzzles=puzzles, out=shared / "traces")
    return shared / "traces"


@pytest.fixture(scope="session")
def finetuned(chesslm, shared, pretrained, traces):
    """It has half memorised the training puzzles, so some rollouts on them earn a reward."""
    keys = {"epochs": 14, "batch_examples": 8, "lr": 4e-3}
    chesslm("sft", init=pretrained, traces=traces, **keys, out=shared / "sft")
    return shared / "sft"


@pytest.fixture(scope="session")
def answering(chesslm, shared, pretrained, puzzles):
    """The same without reasoning, so that its chances can be worked out exactly."""
    chesslm("traces", puzzles=puzzles, format="marked_answer", out=shared / "answers")
    keys = {"epochs": 8, "batch_examples": 8, "lr": 4e-3, "out": shared / "answering"}
    chesslm("sft", init=pretrained, traces=shared / "answers", **keys)
    return shared / "answering"


@pytest.fixture(scope="session")
def cpu():
    from chesslm.model.runtime import Runtime
    from chesslm.model.settings import RuntimeSettings

    return Runtime(RuntimeSettings(device="cpu"))


@pytest.fixture
def in_this_process(monkeypatch):
    """The launcher has its own tests; without its processes these take a tenth of the time."""

    def run(nodes, flops, study, workers):
        for node in nodes:
            run_node(node)
        return []

    def export_nothing(figure, folder, stamp):
        for suffix in ("pdf", "svg"):
            (folder / f"{figure.name}.{suffix}").touch()

    monkeypatch.setattr(study_run, "run_locally", run)
    monkeypatch.setattr("chesslm.report.page.export", export_nothing)  # tests/report/ draws them


TINY = {
    "sizes": ["100k"],
    "budgets": [4000, 16000],
    "proposer": {"model": "100k", "tokens": 3000},
    "corpus": {"games": 700, "mine_share": 0.5, "val_share": 0.02},
    "puzzle_set": {"mined": 60, "mate_shares": [1, 0, 0], "val_share": 0.2, "test_share": 0.2},
    "pretrain": {"batch_tokens": 1000, "warmup_tokens": 1000, "val_tokens": 1000},
    "sft": {"epochs": 1},
    "rl": {"steps": 2, "prompts": 4, "eval_every": 1, "eval_samples": 2},
    "eval": {"samples": 2, "coverage_k": 4},
}
# For nodes in processes of their own: to load and check the kernels takes longer than their work.
WITHOUT_KERNELS = [f"{stage}.kernels=false" for stage in ("pretrain", "sft", "rl", "eval")]


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    path = tmp_path_factory.mktemp("preset") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY))
    return f"study={path}"
