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
