import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from chesslm.utils.files import read_json, read_jsonl

# A stage that a signal stops, as before a time limit.
INTERRUPTED = """
import logging, pathlib, sys
from chesslm.store.tracking import Tracker
from chesslm.config.fields import TrackedSettings
from chesslm.utils.errors import Interrupted

logging.basicConfig()
logging.getLogger("chesslm").setLevel("INFO")
settings = TrackedSettings(out=pathlib.Path(sys.argv[1]), wandb="auto", wandb_group=None)
with Tracker("rl", settings, {}) as tracker:
    tracker.log({"step": 1, "before_the_signal": 2})
    raise Interrupted(10)
"""


def records_in(out):
    [file] = out.glob("wandb/offline-run-*/*.wandb")
    inspect = [Path(sys.executable).with_name("wandb"), "leet", "inspect", "--json", file]
    return subprocess.run(inspect, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("has_token", [True, False])
def test_a_requeue_without_a_good_login_leaves_a_preempted_run_to_sync(tmp_path, has_token):
    class Refuses(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_error(401)

    paths, server = [], HTTPServer(("127.0.0.1", 0), Refuses)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    (tmp_path / "token").write_text("made.up.token")
    environment = {
        "HOME": str(tmp_path),
        "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
    }
    if has_token:
        environment["WANDB_IDENTITY_TOKEN_FILE"] = str(tmp_path / "token")
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    server.shutdown()
    server.server_close()
    assert "/oidc/token" in paths if has_token else not paths
    assert "wandb sync" in done.stderr
    records = records_in(tmp_path)
    assert "before_the_signal" in records and "preempting" in records


def run_rl(finetuned, puzzles, out, *words):
    keys = [f"init={finetuned}", f"puzzles={puzzles}", "steps=2", "prompts=2", "eval_puzzles=2"]
    command = [sys.executable, "-m", "chesslm", "rl", *keys, *words, f"out={out}"]
    subprocess.run(command, check=True, capture_output=True, timeout=300)


def test_an_offline_run_carries_its_group_metrics_and_pretraining(
    finetuned, pretrained, puzzles, tmp_path, monkeypatch
):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path.with_name("wandb-data")))
    run_rl(finetuned, puzzles, tmp_path, "wandb=offline", "wandb_group=my study")
    records = records_in(tmp_path)
    loss = read_json(pretrained / "result.json")["val_loss"]
    for expected in ("my study", repr(loss), "entropy", "val/pass@1", "val/gain"):
        assert expected in records
    (stored,) = tmp_path.glob("wandb/offline-run-*/files/media/table/sample_rollouts*.json")
    table = read_json(stored)
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert rows == read_jsonl(tmp_path / "rollouts.jsonl")


def test_a_service_that_never_answers_does_not_stop_a_run(
    finetuned, puzzles, tmp_path, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
        monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
        run_rl(finetuned, puzzles, tmp_path, "wandb=online")
    assert read_json(tmp_path / "result.json")["steps"] == 2
    assert list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
