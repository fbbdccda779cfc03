"""What a dry run says that a study will need."""

import math
import re

import pytest

from chesslm import cli, commands
from chesslm.store.migrate import FORMAT_VERSION
from chesslm.study import dry_run, local
from chesslm.study.costs import Estimator
from chesslm.study.graph import Graph
from chesslm.study.slurm.site import Resources, read_site
from chesslm.study.timing import Timing
from chesslm.utils.files import write_json

ONE_RUN = [
    "sizes=[50m]",
    "budgets=[1e9]",
    "pretrain.schedule=cosine",
    "traces.format=marked_answer",
]
FLOPS = 6 * 47_243_264 * 1e9


@pytest.fixture
def doctor(tmp_path):
    speeds = {"pretrain": {"20m": 1e13, "200m": 1e13}, "sft": {"20m": 1e13}, "rl": {"20m": 1e12}}
    write_json(
        tmp_path / "doctor/manifest.json", {"format_version": FORMAT_VERSION, "kind": "doctor"}
    )
    result = {"device": "A small card", "memory_bytes": 4e9, "flops_per_second": speeds}
    write_json(tmp_path / "doctor/result.json", result)
    return tmp_path / "doctor"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.yaml").write_text(
        "resources: {default: {gpus: 1, time: 2, memory: 8G}, pretrain: {gpus: 4}}"
    )
    return tmp_path / "site.yaml"


def test_hours_follow_from_the_measured_speed_and_the_sites_gpus(doctor, site):
    graph = Graph(commands.parse("study", [*ONE_RUN, f"site={site}"]))
    plans = {
        plan.node.command: plan
        for plan in dry_run.plan_nodes(Estimator(graph, read_site(site)), Timing(doctor))
    }
    assert plans["pretrain"].devices == 4 and plans["games"].devices == 0
    assert plans["pretrain"].seconds == pytest.approx(90 + FLOPS / 1e13 / (0.85 * 4))
    chain = [plans[stage] for stage in ("pretrain", "sft", "rl", "eval")]
    hours = dry_run.wall_hours([plans["traces"], *chain], read_site(site))
    assert 3600 * hours == pytest.approx(sum(plan.seconds for plan in chain))


@pytest.mark.parametrize("max_gpus", [1, 3, 8])
def test_the_wall_time_allows_for_max_gpus(site, max_gpus, capsys):
    site.write_text(f"{site.read_text()}\nmax_gpus: {max_gpus}")
    words = ["sizes=[20m,50m]", "budgets=[1e10]", "seeds=8", *ONE_RUN[2:], f"site={site}"]
    plans = dry_run.plan_nodes(
        Estimator(Graph(commands.parse("study", words)), read_site(site)), Timing(None)
    )
    assert max(plan.devices for plan in plans) == min(4, max_gpus)
    cli.run(["study", *words, "dry_run=true"])
    hours = float(re.search(r"Wall time: ([\d.]+) hours with max_gpus", capsys.readouterr().out)[1])
    fully_used = sum(plan.devices * plan.seconds for plan in plans) / 3600 / max_gpus
    assert 0.95 * fully_used < hours < 1.3 * fully_used


@pytest.mark.parametrize("preset", ["demo", "paper", "math"])
def test_every_stage_has_an_estimate(preset):
    def seconds(*words):
        graph = Graph(commands.parse("study", [f"study={preset}", "out=nowhere", *words]))
        costs = {
            plan.node.name: plan.cost for plan in dry_run.plan_nodes(Estimator(graph), Timing(None))
        }
        return {name: cost.cpu_seconds or cost.flops for name, cost in costs.items()}

    usual = seconds()
    assert {name for name in usual if not usual[name]} == {"fit", "report"}
    if preset == "demo":
        assert seconds("puzzle_set.mined=100000")["puzzles"] == pytest.approx(10 * usual["puzzles"])


def test_what_will_not_fit_is_marked(doctor, site, capsys):
    cli.run(["study", *ONE_RUN, f"site={site}", f"doctor={doctor}", "dry_run=true"])
    printed = capsys.readouterr().out
    rows = {line.split()[0]: line for line in printed.splitlines() if line}
    assert rows["pretrain"].endswith("requeues, OUT OF HOST MEMORY")
    assert rows["eval"].endswith("OVER THE TIME LIMIT") and "OUT OF GPU MEMORY" in rows["rl"]
    assert "A small card" in printed and "chesslm pretrain" not in printed


def test_unmeasured_times_say_so_and_the_commands_are_behind_a_key(capsys):
    cli.run(["study", *ONE_RUN, "dry_run=true", "show_commands=true"])
    printed = capsys.readouterr().out
    assert "has not been checked" in printed and "chesslm pretrain" in printed


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        ("90", 5400),
        ("2:30", 150),
        ("12:00:00", 43200),
        ("1-2", 93600),
        ("1-0:30", 88200),
        ("0", math.inf),
        ("UNLIMITED", math.inf),
    ],
)
def test_time_limits_are_read_as_sbatch_reads_them(time, seconds):
    assert Resources(time=time).limit_seconds() == seconds


@pytest.mark.parametrize(
    ("sizes", "cores", "gpus"),
    [("[100k,2m]", 16, "01010101"), ("[100k,2m]", 4, "0101"), ("[100k,5m]", 16, "01")],
)
def test_only_small_models_share_a_gpu(sizes, cores, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(local, "usable_cores", lambda: cores)
    nodes = Graph(commands.parse("study", [f"sizes={sizes}"])).nodes.values()
    slots = local._slots(None, list(nodes))
    assert "".join(slot["gpu"] for slot in slots) == gpus
    assert {slot["sharing"] for slot in slots} == {len(gpus) // 2}
