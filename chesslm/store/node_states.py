"""Where each node of a study stands, with either launcher: for `status`, and for the report."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from chesslm.store import index, jobs
from chesslm.store.contract import (
    FAILURE,
    MANIFEST,
    RESULT,
    SUMMARIES,
    digest_of,
    is_done,
    log_path,
    read_manifest,
    read_result,
)
from chesslm.store.index import StoredNode
from chesslm.store.locks import is_being_written
from chesslm.store.progress import STAGES, live_digest
from chesslm.store.time_left import TROUBLE, HowFar, clock, how_far
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.slurm import Queued

STARTED = "state/started.json"  # the nodes that a local launcher has a process for
MENDING = "Restore it from a copy, or make it again: in a study, with rerun_from=STAGE."
_LOST, _TO_COME = ("failed", "blocked", "damaged"), ("queued", "running", "stopped")


class NodeState(NamedTuple):
    word: str
    details: str = ""
    seconds_left: float | None = None

    @property
    def is_in_trouble(self) -> bool:
        return TROUBLE in self.details


States = dict[str, NodeState]


class StudyState(NamedTuple):
    nodes: States
    remarks: list[str]  # sentences about the whole study

    def counts(self) -> Counter[str]:
        return Counter(state.word for state in self.nodes.values())


def study_state(study: Path) -> StudyState:
    ledger = jobs.read_ledger(study)
    queue = jobs.queue(study) if ledger and not is_done(study) else {}
    states = _node_states(study, ledger, queue)
    is_running = bool(queue.keys() & ledger.values()) or is_being_written(study)
    return StudyState(states, list(_remarks(study, states, bool(ledger), is_running)))


def _remarks(study: Path, states: States, has_jobs: bool, is_running: bool) -> Iterator[str]:
    words = {state.word for state in states.values()}
    if troubled := sum(state.is_in_trouble for state in states.values()):
        yield f"In trouble: {troubled} of them."
    if has_jobs and (refusal := jobs.last_refusal(study)):
        yield refusal["message"]
    if "damaged" in words:
        yield f"A folder is damaged. {MENDING}"
    elif is_done(study) and damage_in(study):
        yield f"The study's {RESULT} is damaged. Delete it, and run the study's command again."
    elif is_running:
        yield _time_left(states)
    elif words != {"done"} or not is_done(study):
        yield "The study is not running. Run its command again to go on."


def _time_left(states: States) -> str:
    """Only a node that has begun has a pace to go by."""
    running = [state for state in states.values() if state.word == "running"]
    known = [state.seconds_left for state in running if state.seconds_left is not None]
    if not known:
        return "Time left: not known yet."
    return f"Time left: {clock(max(known))} for the running steps, and then whatever is queued."


def damage_in(folder: Path) -> str | None:
    """What a quick look finds wrong with a finished folder. `verify` also checks its hashes."""
    for name in (MANIFEST, RESULT):
        try:
            content = files.read_json(folder / name)
        except (UserError, FileNotFoundError):
            content = None
        if not content or not isinstance(content, dict):
            return f"its {name} cannot be read"
    gone = [name for name in read_manifest(folder).get("files", {}) if not (folder / name).exists()]
    # People delete old checkpoints to save room, and no later stage misses them.
    gone = [name for name in gone if not name.startswith("checkpoints/")]
    return f"its {gone[0]} is gone" if gone else None


def cause_of_failure(study: Path, name: str, job: str | None = None) -> str:
    """What the node said last, and what Slurm did, if it had a hand in it."""
    note, log, job_log = study / name / FAILURE, log_path(study, name), study / f"slurm/{job}.out"
    causes = _lines(note)[:1] or _lines(log)[-1:] + _lines(job_log)[-1:]
    where = log if log.exists() or not job_log.exists() else job_log
    return f"{'; '.join(causes) or 'it ended without a word'} (log: {where})"


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").strip().splitlines() if path.exists() else []


def _node_states(study: Path, ledger: dict[str, str], queue: dict[str, Queued]) -> States:
    started: list[str] = []
    with contextlib.suppress(FileNotFoundError):
        started = files.read_json(study / STARTED) if is_being_written(study) else []
    states: States = {}
    nodes = index.read_graph(study)["nodes"]
    made = [n for n in nodes if n["command"] not in SUMMARIES and is_done(study / n["name"])]
    used = {parent for node in made for parent in node["after"]}
    for node in nodes:
        name, state = node["name"], folder_state(study, node["name"])
        if name in used and not (study / name).exists():
            state = NodeState(
                "damaged", "it is gone: the study's command says how to make it again"
            )
        if state.word == "done" and (reason := _why_outdated(study, node, states)):
            has_failed = (study / name / FAILURE).exists()
            state = _failure(study, name) if has_failed else NodeState("queued", reason)
        if state.word in ("queued", "stopped") and name in started:
            state = NodeState("running", "starting")
        if state.word not in ("done", "damaged"):
            if name in ledger:
                state = _slurm_state(study, name, ledger[name], queue)
            causes = [parent for parent in node["after"] if states[parent].word in _LOST]
            if causes and node["command"] not in SUMMARIES:
                state = NodeState("blocked", f"by {causes[0]}")
        states[name] = state
    return states


def _why_outdated(study: Path, node: StoredNode, states: States) -> str | None:
    """A study that has grown still holds results from before, which it will replace."""
    manifest = read_manifest(study / node["name"])
    if node["command"] == "rl":
        done, wanted = manifest["settings"]["steps"], node["keys"]["steps"]
        return f"to go from step {done} to {wanted}" if done != wanted else None
    if node["command"] not in SUMMARIES:
        return None
    others = {state.word for name, state in states.items() if name not in SUMMARIES}
    if others.intersection(_TO_COME):
        return "to be redone"
    if is_done(study) or "damaged" in others:
        return None
    is_same_code = manifest["code"] == read_manifest(study)["code"]
    identify = live_digest if node["command"] == "report" else digest_of
    is_current = is_same_code and manifest["inputs"]["input"] == [identify(study)]
    return None if is_current else "to be redone"


def folder_state(study: Path, name: str) -> NodeState:
    """As the folder alone shows it."""
    folder = study / name
    if is_being_written(folder):
        return NodeState("running", *_how_far(folder, is_running=True))
    if is_done(folder):
        if damage := damage_in(folder):
            return NodeState("damaged", damage)
        is_training = read_manifest(folder)["kind"] in STAGES
        trouble = read_result(folder).get("trouble") if is_training else None
        return NodeState("done", f"{TROUBLE} {' '.join(trouble.values())}" if trouble else "")
    if (folder / FAILURE).exists():
        return _failure(study, name)
    if (folder / MANIFEST).exists():
        return NodeState("stopped", *_how_far(folder, is_running=False))
    return NodeState("queued")


def _slurm_state(study: Path, name: str, job: str, queue: dict[str, Queued]) -> NodeState:
    if job not in queue:
        return _failure(study, name, job)
    if queue[job].state == "PENDING":
        return NodeState("queued", f"job {job} ({queue[job].reason})")
    if (study / name / FAILURE).exists():  # the rest of its pack goes on
        return _failure(study, name)
    words, seconds_left = _how_far(study / name, is_running=True)
    return NodeState("running", f"job {job} {words}", seconds_left)


def _failure(study: Path, name: str, job: str | None = None) -> NodeState:
    return NodeState("failed", cause_of_failure(study, name, job))


def _how_far(folder: Path, is_running: bool) -> HowFar:
    try:
        return how_far(folder, is_running)
    except (UserError, ValueError, FileNotFoundError):  # one bad log must not hide the other nodes
        return HowFar("its progress cannot be read")
