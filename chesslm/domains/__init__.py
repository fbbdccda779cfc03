"""The list of domains. The core reaches a domain only through this file."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from chesslm.store.contract import read_manifest, read_result
from chesslm.store.result_fields import CorpusResult
from chesslm.utils.errors import UserError

if TYPE_CHECKING:
    from chesslm.tasks.domain import Analysis, DataCommand, Domain

DOMAINS = {
    "chess": "chesslm.domains.chess:DOMAIN",
    "math": "chesslm.domains.math:DOMAIN",
}


def get(name: str) -> "Domain":
    if name not in DOMAINS:
        raise UserError(f"This copy of chesslm has no {name} domain, only {', '.join(DOMAINS)}.")
    return pkgutil.resolve_name(DOMAINS[name])


def every() -> list["Domain"]:
    return [get(name) for name in DOMAINS]


def data_commands() -> list["DataCommand"]:
    return [data for domain in every() for data in (domain.corpus, domain.problems)]


def analyses() -> dict[str, "Analysis"]:
    return {name: each for domain in every() for name, each in domain.analyses.items()}


def of_corpus(folder: Path) -> "Domain":
    """The domain of a finished folder of pretraining data."""
    return _of_kind(folder, {domain.corpus.name: domain for domain in every()})


def of_problems(folder: Path) -> "Domain":
    """The domain of a finished folder of puzzles or problems."""
    return _of_kind(folder, {domain.problems.name: domain for domain in every()})


def of_data(folder: Path) -> "Domain":
    """The domain of a finished folder of either kind."""
    kinds = {data.name: each for each in every() for data in (each.corpus, each.problems)}
    return _of_kind(folder, kinds)


def corpus_result(folder: Path) -> CorpusResult:
    return cast(CorpusResult, read_result(folder, *(domain.corpus.name for domain in every())))


def name_in(stored: Mapping[str, Any]) -> str:
    """The domain of a stored model card or set of traces. Version 0.1.0 gave only the style."""
    if "domain" in stored:
        return stored["domain"]
    return next(domain.name for domain in every() if stored["style"] in domain.styles)


def _of_kind(folder: Path, by_kind: dict[str, "Domain"]) -> "Domain":
    read_result(folder, *by_kind)
    return by_kind[read_manifest(folder)["kind"]]
