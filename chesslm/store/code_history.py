"""Which version of chesslm's code made a folder, or each stretch of its steps."""

import contextlib
import functools
from pathlib import Path

import chesslm
from chesslm.store.contract import CodeSpan, read_manifest
from chesslm.store.user_code import syntax_digest
from chesslm.utils import files
from chesslm.utils.caches import temporary_cache


@functools.cache
def code_version() -> str:
    root = Path(chesslm.__file__).parent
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
    return f"{chesslm.__version__}+{digest}"


def read_history(folder: Path) -> list[CodeSpan]:
    """Oldest first. Version 0.1.0 kept only the code that wrote to a folder last."""
    manifest = read_manifest(folder)
    return manifest.get("code_history") or [{"code": manifest["code"], "first_step": 1}]


def continued(history: list[CodeSpan], steps_done: int | None) -> list[CodeSpan]:
    """The history once this code goes on after `steps_done`; None for work that has no steps."""
    if steps_done is not None:  # what came after the checkpoint has been thrown away
        history = [span for span in history if span["first_step"] <= steps_done]
    if history and history[-1]["code"] == code_version():
        return history
    return [*history, {"code": code_version(), "first_step": (steps_done or 0) + 1}]


def describe(history: list[CodeSpan]) -> str:
    """As in `0.1.0+ab from step 1, then 0.1.0+cd from step 81`."""
    has_steps = history[-1]["first_step"] > 1
    return ", then ".join(
        span["code"] + (f" from step {span['first_step']}" if has_steps else "") for span in history
    )
