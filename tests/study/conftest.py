import pytest
import yaml

TINY = {
    "sizes": ["100k"],
    "budgets": [4000, 16000],
    "proposer": {"model": "100k", "tokens": 3000},
    "corpus": {"games": 700, "mine_share": 0.5, "val_share": 0.02},
    "puzzle_set": {"mined": 60, "mate_shares": [1, 0, 0], "val_share": 0.2, "test_share": 0.2},
    "pretrain": {"batch_tokens": 1000, "warmup_tokens": 1000, "val_tokens": 1000},
    "traces": {"first_moves": 2, "lines": 1, "plies": 1},
    "sft": {"epochs": 1},
    "rl": {"steps": 2, "prompts": 4, "eval_every": 1, "max_new_tokens": 12, "eval_samples": 2},
    "eval": {"samples": 2},
}


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    path = tmp_path_factory.mktemp("preset") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY))
    return f"study={path}"
