"""Tables and captions from `analyze` results, where a figure `x` has its interval in `x_ci`."""

from collections.abc import Iterable
from typing import Any

from chesslm.report.tabulate import Table
from chesslm.store.contract import Result


def words(key: str) -> str:
    return key.replace("_", " ")


def about(result: Result) -> str:
    sources = " and ".join(f"{count:,} {words(name)}" for name, count in result["sources"].items())
    doubt = " It may have seen them in training." if result["may_be_contaminated"] else ""
    kind = "synthetic " * result["synthetic"] + result["split"]
    return f"{result['model']} on {sources} {kind} puzzles, with 95% intervals over puzzles.{doubt}"


def estimate(part: Result, key: str) -> Any:
    """A figure with its interval's ends, as tables and plots take it; anything else as it is."""
    if part.get(key) is None or f"{key}_ci" not in part:
        return part.get(key)
    low, high = part[f"{key}_ci"] or (None, None)
    return {"value": part[key], "low": low, "high": high}


def table_of(
    name: str, title: str, caption: str, styles: dict[str, str], parts: Iterable[Result]
) -> Table:
    """A row for each part, and a column for each key of `styles`."""
    columns = {words(key[0].upper() + key[1:]): style for key, style in styles.items()}
    rows = [[estimate(part, key) for key in styles] for part in parts]
    return Table(name, title, caption, columns, rows, is_wide=len(styles) > 4)
