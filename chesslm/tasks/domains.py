"""How the core reaches a domain: through the list that `import chesslm` hands down."""

import pkgutil
from pathlib import Path
from typing import Any, cast

from chesslm.model.card import ModelCard
from chesslm.store.contract import read_manifest, read_result
from chesslm.store.result_fields import CorpusResult
from chesslm.tasks.domain import Analysis, DataCommand, Domain
from chesslm.tasks.protocol import Task
from chesslm.utils.errors import UserError
from chesslm.utils.plugins import DOMAINS


def get(name: str) -> Domain:
    if name not in DOMAINS:
        raise UserError(f"task={name}: this copy of chesslm has only {', '.join(DOMAINS)}.")
    return pkgutil.resolve_name(DOMAINS[name])


def every() -> list[Domain]:
    return [get(name) for name in DOMAINS]


def task_of(card: ModelCard) -> Task:
    """The task, in the style that this model answers in."""
    task = get(card.domain).styles[card.style].task(card.vocabulary, card.held_out)
    task.has_bos, task.reads, task.new_tokens = card.bos, card.prompt, card.new_tokens
    return task


def data_commands() -> list[DataCommand]:
    return [data for domain in every() for data in (domain.corpus, domain.problems)]


def analyses() -> dict[str, Analysis]:
    return {name: each for domain in every() for name, each in domain.analyses.items()}


def check_analysis(settings: Any) -> None:
    name, analysis = settings.analysis, analyses().get(settings.analysis)
    if not analysis and ":" not in name:
        known = ", ".join(analyses())
        raise UserError(f"analysis={name}: choose from {known}, or module:function.")
    if settings.compare and not (analysis and analysis.takes_compare):
        raise UserError(f"analysis={name} takes before=, not compare=.")
    if settings.before and analysis and not analysis.takes_before:
        raise UserError(f"analysis={name} takes compare=, not before=.")


def of_corpus(folder: Path) -> Domain:
    """The domain of a finished folder of pretraining data."""
    return _of_kind(folder, {domain.corpus.name: domain for domain in every()})


def of_problems(folder: Path) -> Domain:
    """The domain of a finished folder of puzzles or problems."""
    return _of_kind(folder, {domain.problems.name: domain for domain in every()})


def of_data(folder: Path) -> Domain:
    """The domain of a finished folder of either kind."""
    kinds = {data.name: each for each in every() for data in (each.corpus, each.problems)}
    return _of_kind(folder, kinds)


def corpus_result(folder: Path) -> CorpusResult:
    return cast(CorpusResult, read_result(folder, *(domain.corpus.name for domain in every())))


def _of_kind(folder: Path, by_kind: dict[str, Domain]) -> Domain:
    read_result(folder, *by_kind)
    return by_kind[read_manifest(folder)["kind"]]
