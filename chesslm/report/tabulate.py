"""What a table is. It is defined once, and shown rounded on the page and exact as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chesslm.fit.wording import points
from chesslm.report.figure import short


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


_STYLES: dict[str, Any] = {
    "text": str,
    "prose": str,
    "codes": lambda codes: codes.replace("_", " "),
    "count": short,
    "whole": "{:,}".format,
    "figures": "{:.3g}".format,
    "number": "{:.3f}".format,
    "ratio": "{:.2f}".format,
    "percent": _percent,
    "points": points,
    "signed": lambda share: points(share, "+"),
    "finding": lambda is_shown: "yes" if is_shown else "not shown",
    "flag": lambda flag: "yes" if flag else "no",
}
_WORDS = ("text", "prose", "codes")
_SHARES = ("percent", "points", "signed")  # the page multiplies these by 100


class Cell(NamedTuple):
    style: str
    text: str
    interval: str
    number: float | None  # to sort by


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    columns: dict[str, str]  # heading: style
    rows: list[list[Any]]  # a cell may be None, or an estimate with its interval
    is_wide: bool = False
    if_empty: str = ""  # without this, a table that has no rows is left out
    units: dict[str, str] = field(default_factory=dict)  # of columns whose names have none

    def cells(self) -> Iterator[list[Cell]]:
        for row in self.rows:
            yield [_show(*each) for each in zip(row, self.columns.values(), strict=True)]

    def to_csv(self, labels: Sequence[str]) -> str:
        records: list[dict[str, Any]] = [{} for _ in self.rows]
        for i, heading in enumerate(self.columns):
            cells = [row[i] for row in self.rows]
            has_interval = any(isinstance(cell, dict) for cell in cells)
            ends = ("value", "low", "high") if has_interval else ("value",)
            for record, cell in zip(records, cells, strict=True):
                parts = cell if isinstance(cell, dict) else {"value": cell}
                record |= {
                    f"{heading} {end}".removesuffix(" value"): parts.get(end) for end in ends
                }
        about = {"Data": "; ".join(labels), "Units": self._units_in_words()}
        about = {key: text for key, text in about.items() if text}
        return to_csv([record | about for record in records], list(self.columns))

    def _units_in_words(self) -> str:
        """The CSV has fractions where the page has percentages, so it says which they are."""
        units = {name: "fraction" for name, style in self.columns.items() if style in _SHARES}
        units |= {name: unit for name, unit in self.units.items() if name in self.columns}
        return "; ".join(f"{name}: {unit}" for name, unit in units.items())


def to_csv(records: list[dict[str, Any]], header_if_empty: Sequence[str] = ()) -> str:
    text = io.StringIO()
    header = list({key: None for record in records for key in record}) or header_if_empty
    writer = csv.DictWriter(text, header)
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in record.items()} for record in records)
    return text.getvalue()


def _show(cell: Any, style: str) -> Cell:
    def text(value: Any) -> str:
        shown = "–" if value is None else _STYLES[style](value)
        return shown if style in _WORDS else shown.replace("-", "−")

    parts: Any = cell if isinstance(cell, dict) else {"value": cell, "low": None}
    interval = "" if parts["low"] is None else f"{text(parts['low'])} to {text(parts['high'])}"
    is_number = style not in _WORDS and parts["value"] is not None
    return Cell(style, text(parts["value"]), interval, float(parts["value"]) if is_number else None)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
