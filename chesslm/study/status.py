"""`chesslm status`: where each node of a study stands, with either launcher."""

import contextlib
from collections import Counter
from pathlib import Path

from chesslm.store import index
from chesslm.store.contract import (
    FAILURE,
    MANIFEST,
    RESULT,
    SUMMARIES,
    digest_of,
    is_done,
    read_manifest,
    read_result,
)
from chesslm.store.index import StoredNode
from chesslm.store.locks import is_being_written
from chesslm.store.progress import STAGES, live_digest
from chesslm.study.node import log_path
from chesslm.study.settings import StatusSettings
from chesslm.study.slurm import jobs
from chesslm.study.slurm.controller import Queued
from chesslm.study.time_left import TROUBLE, progress
from chesslm.utils import files
from chesslm.utils.errors import UserError

STARTED = "state/started.json"  # the nodes that a local launcher has a process for
MENDING = "Restore it from a copy, or make it again: in a study, with rerun_from=STAGE."
_LOST, _TO_COME = ("failed", "blocked", "damaged"), ("queued", "running", "stopped")
State = tuple[str, str]  # a word, and the details


def status(settings: StatusSettings) -> None:
    study = settings.input
    if read_manifest(study)["kind"] != "study":
        print(*_state(study.parent, study.name))
        return
    ledger = jobs.read_ledger(study)
    queue = jobs.queue(study) if ledger and not is_done(study) else {}
    states = _node_states(study, ledger, queue)
    width = max(map(len, states))
    for name, (word, details) in states.items():
        print(f"{word:8} {name:{width}}  {details}".rstrip())
    counts = Counter(word for word, _ in states.values())
    print(", ".join(f"{count} {word}" for word, count in counts.items()))
    if troubled := sum(TROUBLE in details for _, details in states.values()):
        print(f"In trouble: {troubled} of them.")
    if ledger and (refusal := jobs.last_refusal(study)):
        print(refusal["message"])
    if counts["damaged"]:
        print(f"A folder is damaged. {MENDING}")
    elif is_done(study) and damage_in(study):
        print(f"The study's {RESULT} is damaged. Delete it, and run the study's command again.")
    elif counts["done"] < len(states) or not is_done(study):
        is_running = queue.keys() & ledger.values() or is_being_written(study)
        if not is_running:
            print("The study is not running. Run its command again to go on.")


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


def _node_states(study: Path, ledger: dict[str, str], queue: dict[str, Queued]) -> dict[str, State]:
    started: list[str] = []
    with contextlib.suppress(FileNotFoundError):
        started = files.read_json(study / STARTED) if is_being_written(study) else []
    states: dict[str, State] = {}
    nodes = index.read_graph(study)["nodes"]
    made = [n for n in nodes if n["command"] not in SUMMARIES and is_done(study / n["name"])]
    used = {parent for node in made for parent in node["after"]}
    for node in nodes:
        name, state = node["name"], _state(study, node["name"])
        if name in used and not (study / name).exists():
            state = "damaged", "it is gone: the study's command says how to make it again"
        if state[0] == "done" and (reason := _why_outdated(study, node, states)):
            has_failed = (study / name / FAILURE).exists()
            state = ("failed", cause_of_failure(study, name)) if has_failed else ("queued", reason)
        if state[0] in ("queued", "stopped") and name in started:
            state = "running", "starting"
        if state[0] not in ("done", "damaged"):
            if name in ledger:
                state = _slurm_state(study, name, ledger[name], queue)
            causes = [parent for parent in node["after"] if states[parent][0] in _LOST]
            if causes and node["command"] not in SUMMARIES:
                state = "blocked", f"by {causes[0]}"
        states[name] = state
    return states


def _why_outdated(study: Path, node: StoredNode, states: dict[str, State]) -> str | None:
    """A study that has grown still holds results from before, which it will replace."""
    manifest = read_manifest(study / node["name"])
    if node["command"] == "rl":
        done, wanted = manifest["settings"]["steps"], node["keys"]["steps"]
        return f"to go from step {done} to {wanted}" if done != wanted else None
    if node["command"] not in SUMMARIES:
        return None
    others = {word for name, (word, _) in states.items() if name not in SUMMARIES}
    if others.intersection(_TO_COME):
        return "to be redone"
    if is_done(study) or "damaged" in others:
        return None
    is_same_code = manifest["code"] == read_manifest(study)["code"]
    identify = live_digest if node["command"] == "report" else digest_of
    is_current = is_same_code and manifest["inputs"]["input"] == [identify(study)]
    return None if is_current else "to be redone"


def _state(study: Path, name: str) -> State:
    folder = study / name
    if is_being_written(folder):
        return "running", _progress(folder, is_running=True)
    if is_done(folder):
        if damage := damage_in(folder):
            return "damaged", damage
        is_training = read_manifest(folder)["kind"] in STAGES
        trouble = read_result(folder).get("trouble") if is_training else None
        return "done", f"{TROUBLE} {' '.join(trouble.values())}" if trouble else ""
    if (folder / FAILURE).exists():
        return "failed", cause_of_failure(study, name)
    if (folder / MANIFEST).exists():
        return "stopped", _progress(folder, is_running=False)
    return "queued", ""


def _slurm_state(study: Path, name: str, job: str, queue: dict[str, Queued]) -> State:
    if job not in queue:
        return "failed", cause_of_failure(study, name, job)
    if queue[job].state == "PENDING":
        return "queued", f"job {job} ({queue[job].reason})"
    if (study / name / FAILURE).exists():  # the rest of its pack goes on
        return "failed", cause_of_failure(study, name)
    return "running", f"job {job} {_progress(study / name, is_running=True)}"


def _progress(folder: Path, is_running: bool) -> str:
    try:
        return progress(folder, is_running)
    except (UserError, ValueError, FileNotFoundError):  # one bad log must not hide the other nodes
        return "its progress cannot be read"
