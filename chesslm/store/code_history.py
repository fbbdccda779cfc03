"""Which version of chesslm's code made a folder, or each stretch of its steps."""

import contextlib
import functools
from pathlib import Path

from chesslm.store.contract import CodeSpan, read_manifest
from chesslm.store.user_code import syntax_digest
from chesslm.utils import files
from chesslm.utils.caches import temporary_cache
from chesslm.utils.version import VERSION


@functools.cache
def code_version() -> str:
    root = Path(__file__).parents[1]
    # Only a wheel has these two inside the package, and they hold no code.
    sources = sorted(root.rglob("*.py"))
    sources = [path for path in sources if path.relative_to(root).parts[0] not in ("conf", "slurm")]
    # Every command asks, and parsing takes over a second, so the answer is kept for these bytes.
    kept = temporary_cache() / files.sha256_of_json(list(map(files.sha256_of_file, sources)))
    digest = kept.read_text() if kept.exists() else ""  # also empty while another rank writes it
    if not digest:
        digest = files.sha256_of_json(list(map(syntax_digest, sources)))[:12]
        with contextlib.suppress(OSError):
            kept.write_text(digest)
    return f"{VERSION}+{digest}"


def read_history(folder: Path) -> list[CodeSpan]:
    return read_manifest(folder)["code_history"]


def continued(history: list[CodeSpan], steps_done: int | None) -> list[CodeSpan]:
    """The history once this code goes on after `steps_done`; None for work that has no steps."""
    if steps_done is not None:  # what came after the checkpoint has been thrown away
        history = [span for span in history if span["first_step"] <= steps_done]
    if history and history[-1]["code"] == code_version():
        return history
    return [*history, {"code": code_version(), "first_step": (steps_done or 0) + 1}]


def describe(history: list[CodeSpan]) -> str:
    """As in `1.0+ab from step 1, then 1.0+cd from step 81`."""
    has_steps = history[-1]["first_step"] > 1
    return ", then ".join(
        span["code"] + (f" from step {span['first_step']}" if has_steps else "") for span in history
    )
