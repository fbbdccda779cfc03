"""Where the studies on a page stand, as `chesslm status` has it."""

from collections.abc import Iterator
from typing import NamedTuple

from chesslm.report.settings import ReportSettings
from chesslm.store.contract import is_done, kind_of
from chesslm.store.node_states import NodeState, StudyState, study_state
from chesslm.utils.errors import UserError

# What needs the reader comes first.
_WORDS = ("failed", "damaged", "stopped", "running", "blocked", "queued", "done")
_ALWAYS_COUNTED = ("done", "running", "queued")
_QUIET = ("done", "queued", "blocked")
Nodes = list[tuple[str, NodeState]]


class StudyProgress(NamedTuple):
    name: str
    counts: dict[str, int]
    remarks: list[str]
    notable: Nodes
    others: Nodes


def of_studies(settings: ReportSettings) -> Iterator[StudyProgress]:
    for study in (path for path in settings.input if kind_of(path) == "study"):
        # A study's own report is one of its nodes, and would say for ever that it is running.
        is_its_own = settings.out.resolve() == study.resolve() / "report"
        if settings.watch or not (is_done(study) or is_its_own):
            try:
                yield _progress(study.resolve().name, study_state(study))
            except UserError as error:
                remark = f"The study's status is unknown. {error}"
                yield StudyProgress(study.resolve().name, {}, [remark], [], [])


def _progress(name: str, study: StudyState) -> StudyProgress:
    nodes = sorted(study.nodes.items(), key=lambda node: _WORDS.index(node[1].word))
    notable = {node for node, state in nodes if state.word not in _QUIET or state.is_in_trouble}
    return StudyProgress(
        name,
        dict.fromkeys(_ALWAYS_COUNTED, 0) | study.counts(),
        study.remarks,
        [(node, state) for node, state in nodes if node in notable],
        [(node, state) for node, state in nodes if node not in notable],
    )
