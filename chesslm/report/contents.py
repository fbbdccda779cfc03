"""What a page holds, before it is drawn."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from chesslm.fit.result import Origin
from chesslm.report.figure import Figure
from chesslm.report.tabulate import Table
from chesslm.store.contract import Result


class Section:
    def __init__(self, title: str, intro: str, items: Iterable[Figure | Table]) -> None:
        self.title, self.intro = title, intro
        self.items = [i for i in items if isinstance(i, Figure) or i.rows or i.if_empty]


@dataclass(frozen=True, kw_only=True)
class Contents:
    template: str  # in web/
    name: str
    labels: list[str]  # caveats, which go on the page and on every export
    origin: Origin  # of the data
    is_under_way: bool  # whether it says things that time will make false
    runs: list[str]  # those that a reader can choose
    sections: list[Section]
    values: dict[str, Any]  # whatever else the template shows
    result: Result
    checkpoints: list[dict[str, Any]] = field(default_factory=list)

    @property
    def figures(self) -> list[Figure]:
        return [i for each in self.sections for i in each.items if isinstance(i, Figure)]

    @property
    def tables(self) -> list[Table]:
        return [i for each in self.sections for i in each.items if isinstance(i, Table)]
