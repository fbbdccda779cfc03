"""`chesslm status`: where each node of a study stands."""

import datetime
from collections import Counter
from pathlib import Path

from chesslm.runs import files, index
from chesslm.runs.folder import FAILURE, MANIFEST, METRICS, is_being_written, is_done, read_manifest
from chesslm.study.settings import StatusSettings


def status(settings: StatusSettings) -> None:
    folder = settings.input
    if read_manifest(folder)["kind"] != "study":
        print(*_state(folder.parent, folder.name))
        return
    states: dict[str, tuple[str, str]] = {}
    for node in index.read_graph(folder)["nodes"]:
        state = _state(folder, node["name"])
        causes = [name for name in node["after"] if states[name][0] in ("failed", "blocked")]
        if state[0] == "queued" and causes and node["command"] not in ("fit", "report"):
            state = "blocked", f"by {causes[0]}"
        states[node["name"]] = state
    width = max(map(len, states))
    for name, (state_name, detail) in states.items():
        print(f"{state_name:8} {name:{width}}  {detail}".rstrip())
    counts = Counter(state for state, _ in states.values())
    print(", ".join(f"{count} {state}" for state, count in counts.items()))
    if not is_done(folder) and not is_being_written(folder):
        print("The study is not running. Run its command again to go on.")


def cause_of_failure(study: Path, name: str) -> str:
    note, log = study / name / FAILURE, study / "logs" / f"{name}.log"
    texts = [path.read_text("utf-8", "replace").strip() for path in (note, log) if path.exists()]
    cause = texts[0].splitlines()[0 if note.exists() else -1] if texts else "unknown cause"
    return f"{cause} (log: {log})" if log.exists() else cause


def _state(study: Path, name: str) -> tuple[str, str]:
    folder = study / name
    if is_done(folder):
        return "done", ""
    if not (folder / MANIFEST).exists():
        return "queued", ""
    if is_being_written(folder):
        return "running", _progress(folder)
    if (folder / FAILURE).exists():
        return "failed", cause_of_failure(study, name)
    return "stopped", _progress(folder)


def _progress(folder: Path) -> str:
    lines = files.read_jsonl(folder / METRICS) if (folder / METRICS).exists() else []
    steps = [line for line in lines if "seconds" in line and "steps" in line][-200:]
    if not steps:
        return ""
    done, total = steps[-1]["step"], steps[-1]["steps"]
    left = (total - done) * sum(line["seconds"] for line in steps) / len(steps)
    return f"step {done} of {total}, {datetime.timedelta(seconds=round(left))} left"
