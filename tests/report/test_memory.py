import json
import tracemalloc
from types import SimpleNamespace

from chesslm.report.health import Health
from chesslm.report.plots import Palette


def test_only_one_runs_log_is_held_at_a_time(tmp_path):
    line = {f"metric {i}": 0.5 for i in range(15)} | {"reward": 0.5, "entropy": 1.0}
    log = "".join(json.dumps(line | {"step": step}) + "\n" for step in range(1, 500))
    (tmp_path / "metrics.jsonl").write_text(log)

    def peak_bytes(count):
        folders = {"pretraining": [tmp_path / "none"], "sft": None, "rl": tmp_path, "scores": None}
        runs = [SimpleNamespace(name=str(i), **folders) for i in range(count)]
        tracemalloc.start()
        health = Health(runs)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        _, *figures, _ = health.section(Palette({run.name: 1 for run in runs}))
        assert [len(figure.series) for figure in figures] == [count, count]
        return peak

    assert peak_bytes(12) < 1.2 * peak_bytes(2)
