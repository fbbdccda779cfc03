"""What a finished study holds and prints."""

import shutil
from pathlib import Path
from typing import cast

from chesslm.store import index
from chesslm.store.contract import Result, read_result
from chesslm.tasks import baselines

REPORT = "report.html"


def collect(study: Path) -> Result:
    shutil.copyfile(study / "report" / REPORT, study / REPORT)
    fit, rows = read_result(study / "fit"), index.read_rows(study)
    return {
        "runs": rows,
        "spearman": fit["spearman"],
        "verdict": fit["verdict"],
        "questions": fit["questions"],
        "primary": index.read_graph(study)["primary"],
        "trouble": index.read_troubles(study),
        "split": rows[0]["split"],
        "synthetic": any(row["synthetic"] for row in rows),
    }


def present(out: Path) -> None:
    """A line for each run: accuracy after SFT and after RL, on validation and on each test set."""
    from chesslm.fit.result import FitResult
    from chesslm.fit.terminal import verdict_lines  # scipy, which `status` can do without

    result, fit = read_result(out), read_result(out / "fit")
    rows, split = result["runs"], result["split"]
    sets = {"val_accuracy": "val, all sources"} | {
        key: f"{split}, {key.removeprefix('accuracy_')}"
        for key in rows[0]
        if key.startswith("accuracy_") and key not in ("accuracy_low", "accuracy_high")
    }
    table = [["run", "params", "tokens", "val_loss", *sets.values()]]
    for run in dict.fromkeys(row["run"] for row in rows):
        first, *_, last = [row for row in rows if row["run"] == run]
        facts = [run, f"{last['params']:,}", f"{last['tokens']:,}", f"{last['val_loss']:.4f}"]
        table.append(facts + [f"{first[key]:.1%} -> {last[key]:5.1%}" for key in sets])
    print(f"pass@1 after SFT -> after RL{', on SYNTHETIC data' if result['synthetic'] else ''}")
    print_columns(table)
    if baseline := baselines.strongest(rows[0]):
        print(f"{split}, {result['primary']}: {baseline.sentence()}")
    spearman = "undefined" if result["spearman"] is None else f"{result['spearman']:.3f}"
    print(f"\nRank correlation of loss with post-RL accuracy ({result['primary']}): {spearman}")
    if split == "val":
        print("These are validation scores. When the design is final, add split=test.")
    _print_troubles(result["trouble"])
    print("", *verdict_lines(cast(FitResult, fit)), f"Report: {out / REPORT}", sep="\n")


def _print_troubles(troubles: dict[str, dict[str, str]]) -> None:
    """One example of each kind: a study's runs often share a fault."""
    by_code: dict[str, list[str]] = {}
    for node, trouble in troubles.items():
        for code, sentence in trouble.items():
            by_code.setdefault(code, []).append(f"{node}: {sentence}")
    for first, *others in by_code.values():
        print(f"TROUBLE in {first}" + (f" So too in {len(others)} more." if others else ""))


def print_columns(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
