import json
import os
from pathlib import Path

import pytest

from chesslm import cli

os.environ["WANDB_MODE"] = "disabled"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # scripts/gpu_check.py is the GPU's test
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side


@pytest.fixture(scope="session")
def real_data():
    if "CHESSLM_TEST_DATA" not in os.environ:
        pytest.skip("set CHESSLM_TEST_DATA to a folder of real games and puzzles")
    return Path(os.environ["CHESSLM_TEST_DATA"])


@pytest.fixture(scope="session")
def chesslm():
    """Run a command in this process; returns its result.json, if it writes one."""

    def run(command, *words, **keys):
        cli.run([command, *words, *(f"{key}={value}" for key, value in keys.items())])
        result = Path(keys.get("out", "")) / "result.json"
        return json.loads(result.read_text()) if result.exists() else None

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
    chesslm(
        "pretrain", games=games, model="100k", tokens=1e5, batch_tokens=768, out=shared / "base"
    )
    return shared / "base"


@pytest.fixture(scope="session")
def traces(chesslm, shared, puzzles):
    chesslm("traces", puzzles=puzzles, format="answer", out=shared / "traces")
    return shared / "traces"


@pytest.fixture(scope="session")
def finetuned(chesslm, shared, pretrained, traces):
    """It has half memorised the training puzzles, so some rollouts on them earn a reward."""
    keys = {"epochs": 6, "batch_examples": 8, "lr": 4e-3, "optimizer": "muon"}
    chesslm("sft", init=pretrained, traces=traces, **keys, out=shared / "sft")
    return shared / "sft"


@pytest.fixture(scope="session")
def cpu():
    from chesslm.model.runtime import Runtime
    from chesslm.model.settings import RuntimeSettings

    return Runtime(RuntimeSettings(device="cpu"))
