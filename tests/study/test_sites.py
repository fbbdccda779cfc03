"""What real sites do to a launch, played by `stand_in_slurm.py`."""

import contextlib
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from chesslm import cli
from chesslm.store import jobs
from chesslm.study.slurm import driver, launcher
from chesslm.study.slurm.script import submit_job
from chesslm.study.slurm.site import Resources, Site, read_site
from chesslm.utils import slurm
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, write_json
from tests.study.stand_in_slurm import BANNER, Job, StandInSlurm

EXAMPLE = Path(__file__).parents[2] / "slurm" / "site.yaml"


class Cluster(StandInSlurm):
    """With one small study, and what its user and its jobs would do."""

    def __init__(self, folder, preset, capsys):
        super().__init__()
        self.preset, self.capsys, self.study = preset, capsys, folder / "study"

    def queued(self):
        return sorted(job.node for job in self.queue.values())

    def driver(self):
        return self.queue[jobs.read_ledger(self.study)["driver"]]

    def all_jobs(self):
        names = [node["name"] for node in read_json(self.study / "graph.json")["nodes"]]
        return sorted({*names, "driver"} - {"fit", "report"})

    def launch(self, *more, **site):
        (path := self.study.with_name("site.yaml")).write_text(yaml.safe_dump(site))
        words = ["budgets=[4000]", "traces.format=marked_answer", "trunk_share=0", "launcher=slurm"]
        cli.run(["study", self.preset, *words, *more, f"site={path}", f"out={self.study}"])

    def status(self):
        self.capsys.readouterr()
        cli.run(["status", f"input={self.study}"])
        return self.capsys.readouterr().out

    def end_a_job(self, is_done=True):
        node = self.queue.pop(min(n for n, job in self.queue.items() if job.node != "driver")).node
        if is_done:
            write_json(self.study / node / "result.json", {})
        return node

    def run_driver(self):
        number = jobs.read_ledger(self.study)["driver"]
        self.queue[number].is_requeued = False
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SystemExit):
            patch.setenv("SLURM_JOB_ID", number)
            patch.setenv("ON_COMPUTE_NODE", "1")
            driver.drive(self.study)
        if not self.queue[number].is_requeued:
            del self.queue[number]


@pytest.fixture
def cluster(tmp_path, preset, monkeypatch, capsys):
    cluster = Cluster(tmp_path, preset, capsys)
    monkeypatch.setattr(slurm, "subprocess", cluster)
    monkeypatch.setattr(launcher, "_snapshot", lambda *_: tmp_path)
    return cluster


@pytest.mark.parametrize("answer", ["{id}", "Submitted batch job {id}\nHave a nice day."])
def test_a_banner_is_not_a_job_id(cluster, answer):
    cluster.banner, cluster.answer = BANNER, answer
    cluster.launch(max_jobs=4)
    assert jobs.read_ledger(cluster.study) == {job.node: n for n, job in cluster.queue.items()}


def test_an_answer_without_an_id_is_shown(cluster):
    cluster.answer = "Down for maintenance until 18:00"
    with pytest.raises(UserError, match=r"no job id.*Down for maintenance"):
        cluster.launch()


@pytest.mark.parametrize("max_gpus", [1, 3])
def test_a_study_never_holds_more_than_max_gpus_and_uses_them_all(cluster, max_gpus):
    def gpus_held():
        asked = (re.search(r"gres=gpu:(\d+)", job.options) for job in cluster.queue.values())
        return sum(int(each[1]) for each in asked if each)

    resources = {"default": {"gpus": 1}, "pretrain": {"gpus": 2, "nodes": 2}}
    cluster.launch("seeds=4", max_gpus=max_gpus, resources=resources)
    finished, held = [], []
    while len(finished) + len(cluster.queue) < len(cluster.all_jobs()):
        finished.append(cluster.end_a_job())
        cluster.run_driver()
        held.append(gpus_held())
    assert max(held) == max_gpus
    assert sorted(finished + [x for x in cluster.queued() if x != "driver"]) == [
        x for x in cluster.all_jobs() if x != "driver"
    ]


def test_jobs_keep_their_compiled_code_with_the_study(cluster):
    cluster.launch()
    script = next((cluster.study / "slurm").glob("*.sbatch")).read_text()
    [line] = [line for line in script.splitlines() if "TORCHINDUCTOR" in line]
    for given, used in [("", f"{cluster.study}/slurm/compiled"), ("/own", "/own")]:
        command = f"TORCHINDUCTOR_CACHE_DIR={given}; {line}; printenv TORCHINDUCTOR_CACHE_DIR"
        assert subprocess.check_output(["bash", "-c", command], text=True).strip() == used


def test_a_study_gets_through_a_limit_below_max_jobs(cluster):
    cluster.limit = 4
    cluster.launch()
    assert len(cluster.queue) == 4 and "QOSMaxSubmitJobPerUserLimit" in cluster.status()
    finished = []
    while len(finished) + len(cluster.queue) < len(cluster.all_jobs()):
        ends = [f"afterany:{n}" for n, job in cluster.queue.items() if job.node != "driver"]
        assert (cluster.driver().dependency, cluster.driver().begin) == ("?".join(ends), "now")
        finished.append(cluster.end_a_job())
        cluster.run_driver()
    assert sorted(finished + cluster.queued()) == cluster.all_jobs()
    assert not jobs.last_refusal(cluster.study)


@pytest.mark.parametrize("free_places", [0, 1])
def test_a_driver_outwaits_other_work_that_fills_the_limit(cluster, monkeypatch, free_places):
    monkeypatch.setattr(driver, "_MAX_FAILURES", 1)
    cluster.banner, cluster.limit_message = BANNER, "[*] Too many simultaneous jobs in queue."
    cluster.launch(max_jobs=3)
    cluster.end_a_job()
    cluster.queue["1"], cluster.limit = Job("other work"), 2 + free_places
    for _ in range(3):
        cluster.run_driver()
    assert cluster.queued() == ["driver", "other work"]
    assert cluster.driver().is_requeued or cluster.driver().begin != "now"  # or it would spin
    cluster.limit = 4
    cluster.run_driver()
    assert cluster.queued() == ["driver", "other work", "puzzles"]


def test_a_refused_request_is_an_error_and_what_was_submitted_keeps_its_driver(cluster):
    with pytest.raises(UserError, match=r"games/all.*Invalid partition"):
        cluster.launch(resources={"games": {"partition": "misspelt"}})
    assert not cluster.queue
    with pytest.raises(UserError, match=r"puzzles.*Invalid partition"):
        cluster.launch(resources={"puzzles": {"partition": "misspelt"}})
    assert cluster.queued() == ["driver", "games/all"]
    cluster.launch()
    assert cluster.queued() == cluster.all_jobs()


def test_a_driver_that_cannot_be_given_its_dependencies_starts_by_the_clock(cluster):
    cluster.allows_updates = False
    cluster.launch(max_jobs=3)
    assert cluster.driver().begin == "now+10minutes"


def test_status_says_why_a_driver_could_not_submit(cluster, monkeypatch):
    monkeypatch.setattr(driver, "_MAX_FAILURES", 2)
    cluster.is_login_only = True
    cluster.launch(max_jobs=4)
    cluster.run_driver()
    assert "is for login nodes" in cluster.status() and "submit_host" in cluster.status()
    cluster.run_driver()
    assert "driver" not in cluster.queued() and "gave up after 2 tries" in cluster.status()
    cluster.launch(max_jobs=4)
    assert "login nodes" not in cluster.status()


def test_a_driver_can_submit_through_a_login_node(cluster):
    cluster.is_login_only = True
    cluster.launch(max_jobs=3, submit_host="login1")
    cluster.end_a_job()
    cluster.run_driver()
    assert cluster.queued() == ["driver", "puzzles"] and cluster.driver().dependency


@pytest.mark.parametrize("options", [["--clusters=far"], []])
def test_another_clusters_jobs_are_seen_and_cancelled(cluster, options, monkeypatch):
    site = {"max_jobs": 4, "resources": {"default": {"options": options}}}
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_CLUSTERS", "home" if options else "far")
        cluster.launch(**site)
        cluster.launch(**site)
    assert cluster.queued() == ["driver", "games/all", "puzzles"]
    assert {job.cluster for job in cluster.queue.values()} == {"far"}
    assert "failed" not in cluster.status()
    with pytest.raises(UserError, match=r"far.*chesslm cancel"):
        cluster.launch()
    if options:  # as version 0.1.0 recorded the launch
        launch = read_json(cluster.study / jobs.LAUNCH)
        del launch["cluster"], launch["site"]["submit_host"]
        write_json(cluster.study / jobs.LAUNCH, launch)
    cli.run(["cancel", f"input={cluster.study}"])
    assert not cluster.queue


@pytest.mark.parametrize("is_done", [True, False])
def test_a_parent_that_slurm_forgets_just_before_its_child_is_submitted(cluster, is_done):
    def forget_then_submit(line, *more):
        if "afterok" in line:
            cluster.end_a_job(is_done)
            del cluster.sbatch
        return StandInSlurm.sbatch(cluster, line, *more)

    cluster.sbatch = forget_then_submit
    cluster.launch()
    rest = [name for name in cluster.all_jobs() if name != "games/all"]
    assert cluster.queued() == (rest if is_done else ["driver"])


@pytest.mark.parametrize("key", ["options", "gpu_options"])
def test_only_gpu_jobs_ask_for_a_kind_of_gpu(cluster, key):
    site = read_site(EXAMPLE).model_dump(exclude_none=True)
    site["resources"]["default"]["options"].append("--qos=long")
    site["resources"]["default"][key].append("--constraint=h100")
    cluster.launch(**site)
    options = {job.node: job.options for job in cluster.queue.values()}
    assert all("--qos=long" in each for each in options.values())
    assert all(("h100" in each) == ("--gres=gpu" in each) for each in options.values())
    assert "h100" not in options["driver"] and "h100" in options["rl/100k-4k-s0"]


def test_a_constraint_that_a_whole_partition_needs_reaches_every_job_in_it():
    site = Site(resources={"default": {"gpus": 1, "options": ["--constraint=gpu"]}})
    assert site.resources_for("driver", None, usable_gpus=0).options == ["--constraint=gpu"]


@pytest.mark.parametrize("saves", [True, False])
def test_a_job_out_of_time_requeues_only_if_it_got_further(tmp_path, saves):
    write_json(saved := tmp_path / "node" / "state" / "progress.json", 1)
    work = f"open({str(saved)!r}, 'a').write('0')" if saves else "pass"
    code = f"import os, signal; {work}; os.kill(os.getppid(), signal.SIGUSR1); signal.pause()"
    site = {"setup": ['scontrol() { echo "scontrol $*"; }', "SLURM_JOB_ID=7"]}
    launch = {"site": site, "code": "", "directory": "."}
    tasks = {"node": (["-IS", "-c", code], tmp_path / "slurm" / "log")}
    accepts = SimpleNamespace(submit=lambda *_: "7")
    submit_job(accepts, tmp_path, launch, tasks, Resources(), [], can_resume=True)
    script = tmp_path / "slurm" / "7.sbatch"
    done = subprocess.run(["bash", script], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert ("scontrol requeue 7" in done.stdout) == saves != ("raise its time" in done.stdout)
