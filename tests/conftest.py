import json
import os
from pathlib import Path

import pytest

from chesslm import cli

os.environ["WANDB_MODE"] = "disabled"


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
def tiny_model():
    """Random weights, large enough that positions, masks and every norm change the output."""
    import torch

    from chesslm.model.sizes import Architecture
    from chesslm.model.transformer import Transformer

    torch.manual_seed(0)
    model = Transformer(Architecture(2, 32, 48, 4, 2, head_size=16, vocab_size=85))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.ndim == 1), std=0.2)
    return model
