"""A study in plain words: its answer, its task, its data, its scores and its health."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import ScoredRun
from chesslm.fit.notes import origin_of
from chesslm.fit.result import Answer, AnswerName, FitResult, Origin
from chesslm.fit.wording import count
from chesslm.report.health import Health
from chesslm.store import index
from chesslm.store.contract import is_done, kind_of, read_config, read_result
from chesslm.tasks import baselines, domains
from chesslm.tasks.domain import Domain

_HEADLINES = {
    "yes": "Yes, in these runs.",
    "no": "No: loss makes little difference in these runs.",
    "inconclusive": "Not sure: these runs do not settle it.",
}
_HEADLINES_AT_ONE_LOSS = {
    "yes": "Models with the same loss end alike, in these runs.",
    "no": "Not alone: models with the same loss end differently.",
    "inconclusive": "Not sure whether models with the same loss end alike.",
}
ORIGINS = {
    "real": "The data are real.",
    "synthetic": "The data are synthetic, so the figures say nothing about real data.",
    "unknown": "It is unknown whether the data are real or synthetic.",
}


def the_answer(fit: FitResult, data: FitData | None) -> tuple[AnswerName, str, str]:
    """The answer to the question that the design can settle, its headline, and the reason."""
    level, alike = fit["questions"]["level"], fit["questions"]["loss_is_enough"]
    if data is None:
        return level["answer"], "There is nothing to judge yet.", level["sentence"]
    if not data.has_range_of_loss and alike["effect"]:
        reason = f"{level['sentence']} {_with_next_step(alike)}"
        return alike["answer"], _HEADLINES_AT_ONE_LOSS[alike["answer"]], reason
    return level["answer"], _HEADLINES[level["answer"]], _with_next_step(level)


def _with_next_step(answer: Answer) -> str:
    return answer["sentence"] + (f" Next: {answer['next_step']}" if answer["next_step"] else "")


def the_task(domains: Sequence[Domain]) -> str:
    """A table of runs does not say what its domain is."""
    words: Domain | type[Domain] = domains[0] if len({d.name for d in domains}) == 1 else Domain
    return (
        f"Models must {words.task_words}. Each learns to predict {words.pretraining_words}, copies "
        "worked solutions (SFT), and is then rewarded for right answers (RL)."
    )


def the_origin(inputs: Sequence[Path], runs: Sequence[ScoredRun]) -> Origin:
    """Until a run has been scored, it is told by the data that the studies have made."""
    if runs:
        return origin_of([run.last.synthetic for run in runs])
    studies = [path for path in inputs if kind_of(path) == "study"]
    return origin_of([flag for study in studies for flag in _synthetic_flags(study)])


def _synthetic_flags(study: Path) -> Iterator[bool | None]:
    domain, nodes = domains.get(read_config(study)["task"]), index.read_graph(study)["nodes"]
    made = {node["name"] for node in nodes}
    folders = {
        study / node["name"]
        for node in nodes
        if node["command"] in (domain.corpus.name, domain.problems.name)
    }
    for node in nodes:
        for given in filter(None, map(node["keys"].get, ("games", "puzzles"))):
            if isinstance(given, str) and not given.endswith(tuple(made)):
                folders.add(Path(given))
    for folder in folders:
        yield read_result(folder).get("synthetic") if is_done(folder) else None


def the_scores(fit: FitResult, data: FitData) -> str:
    before = "" if np.isnan(data.sft).any() else f", against {_span(data.sft)} before it"
    runs = count(len(data.runs), "run") + f" of the arm {fit['arm']}" * bool(fit["other_arms"])
    scores = f"The accuracy of the {runs} was {_span(data.final)} after RL{before}."
    if not (baseline := baselines.strongest(dict(data.runs[0].last))):
        return f"{scores} What a trivial baseline scores is unknown."
    ahead = int((data.final > baseline.score).sum())
    who = {0: "No run beats", len(data.runs): "Every run beats", 1: "One run beats"}
    words = f"{scores} {baseline.sentence()} {who.get(ahead, f'{ahead} runs beat')} it."
    last = data.runs[0].last
    if last.safe_check is None and (last.random_check is not None or last.test_set is None):
        words += " A safe check was not scored, and in chess it may be far higher."
    return words


def _span(shares: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{share:.1%}" for share in (shares.min(), shares.max())))


def the_health(fit: FitResult, health: Health) -> str:
    """A run that has failed is counted as that alone."""
    counted = {
        "failed": health.failed,
        "in trouble": health.troubled - health.failed,
        "unfinished": set(fit["missing_runs"]) - health.troubled,
    }
    found = [f"{count(len(runs), 'run')} {words}." for words, runs in counted.items() if runs]
    if health.unknown:
        runs = count(len(health.unknown), "run")
        found.append(f"It is unknown for {runs}, from a table that has no trouble column.")
    elif not health.troubled:
        found.insert(0, "No run is in trouble.")
    return " ".join(found)
