"""The folder contract, and reading a folder. `writer.py` is the one way to write one.

`result.json` is written last. With it a folder is done; without it, a rerun resumes.
"""

import uuid
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast, overload

import yaml

from chesslm.store import migrate
from chesslm.store.migrate import FORMAT_VERSION
from chesslm.store.result_fields import (
    EvalResult,
    ImportResult,
    PretrainResult,
    RlResult,
    SftResult,
    TracesResult,
)
from chesslm.utils import files
from chesslm.utils.errors import UserError

CONFIG, MANIFEST, METRICS, RESULT = "config.yaml", "manifest.json", "metrics.jsonl", "result.json"
CARD, PROFILE, RECIPE = "model.json", "profile.json", "recipe.json"
FAILURE, ROLLOUTS, GRAPH = "failure.txt", "rollouts.jsonl", "graph.json"
REPLACED = "replaced"  # where finished work goes, when it has to make way
SUMMARIES = ("fit", "report")  # a study's last nodes, which go ahead on whatever has finished

Result = dict[str, Any]


class CodeSpan(TypedDict):
    """A version of the code. It made the steps from `first_step` up to the next span's."""

    code: str
    first_step: int


class Manifest(TypedDict):
    format_version: int
    kind: str  # the command that wrote the folder
    code: str  # the version that wrote to the folder last
    code_history: list[CodeSpan]  # oldest first
    seed: int | None
    inputs: dict[str, Any]  # by key: a digest, a list of them, or None
    functions: dict[str, str]  # by key: the digest of a user's function
    settings: dict[str, Any]  # those that decide the result
    files: NotRequired[dict[str, str]]  # once it is finished: each file's hash, and their digest
    digest: NotRequired[str]
    stamps: dict[str, list[int]]  # the size and time of each large file, when it was hashed


def is_done(path: Path) -> bool:
    return (path / RESULT).is_file()


def kind_of(path: Path) -> str | None:
    """The command that wrote `path`, or None if it is not a chesslm folder."""
    return read_manifest(path)["kind"] if (path / MANIFEST).is_file() else None


def read_manifest(path: Path) -> Manifest:
    if is_checkpoint(path):
        raise UserError(f"{path} is one checkpoint of an RL run. This needs a whole folder.")
    if not (path / MANIFEST).is_file():
        problem = "is not a folder that chesslm wrote" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}.")
    manifest = files.read_json(path / MANIFEST)
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        raise UserError(f"{path} is not a folder that chesslm wrote.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {manifest['format_version']}, and this chesslm reads up "
            f"to {FORMAT_VERSION}. Upgrade chesslm."
        )
    return cast(Manifest, migrate.manifest(manifest))


def check_kind(folder_name: str, kind: str, *expected: str) -> None:
    if kind not in expected:
        choices = " or ".join(expected)
        raise UserError(f"{folder_name} is a folder written by {kind}; expected {choices}.")


@overload
def read_result(path: Path, kind: Literal["pretrain"], /) -> PretrainResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, kind: Literal["import"], /) -> ImportResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, kind: Literal["traces"], /) -> TracesResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, kind: Literal["sft"], /) -> SftResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, kind: Literal["rl"], /) -> RlResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, kind: Literal["eval"], /) -> EvalResult: ...  # type: ignore[overload-overlap]
@overload
def read_result(path: Path, /, *kinds: str) -> Result: ...
def read_result(path: Path, /, *kinds: str) -> Any:
    """The result of a finished folder, which must be of one of `kinds` if any are given."""
    manifest = read_manifest(path)
    kind = manifest["kind"]
    if kinds:
        check_kind(str(path), kind, *kinds)
    if not is_done(path):
        raise UserError(f"{path} is unfinished. Run its `chesslm {kind}` command again.")
    return migrate.result(files.read_json(path / RESULT), manifest)


def read_config(path: Path) -> dict[str, Any]:
    """Every key that made the folder, with its value."""
    return migrate.config(yaml.safe_load((path / CONFIG).read_bytes()), read_manifest(path))


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """What a run has logged so far: nothing, if it has not begun."""
    return files.read_jsonl(path / METRICS) if (path / METRICS).exists() else []


def log_path(study: Path, node: str) -> Path:
    return study / "logs" / f"{node}.log"


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / "checkpoints" / f"step-{step:06d}"


def run_of_checkpoint(path: Path) -> Path | None:
    """The RL run, finished or not, that holds `path`, if that is one of its checkpoints."""
    run = path.resolve().parent.parent
    return run if is_checkpoint(path) and kind_of(run) == "rl" else None


def find_checkpoint(path: Path, step: Any) -> tuple[Path, int]:
    """A checkpoint and its step, from an RL run and `step=`, or from its own folder."""
    path = path.expanduser()
    if is_checkpoint(path):
        own = files.read_json(path / CARD).get("rl", {}).get("step", 0)
        if step not in (None, own):
            raise UserError(f"{path} is the checkpoint of step {own}. Leave out step={step}.")
        return path, own
    check_kind(str(path), read_manifest(path)["kind"], "rl")
    cards = sorted(path.glob(f"checkpoints/step-*/{CARD}"))
    kept = {int(card.parent.name.removeprefix("step-")): card.parent for card in cards}
    if not isinstance(step, int) or step not in kept:
        raise UserError(f"Give a step= at which {path} kept a checkpoint: {[*kept]}.")
    return kept[step], step


def is_checkpoint(path: Path) -> bool:
    return not (path / MANIFEST).exists() and (path / CARD).is_file()


def is_overfit(path: Path) -> bool:
    """Whether this is a model, or a checkpoint, that `overfit=true` trained."""
    return (path / CARD).is_file() and bool(files.read_json(path / CARD).get("overfit"))


def digest_of(path: Path) -> str:
    """What an input is known by, wherever it has been moved."""
    if str(path) == "-" or path.is_fifo():  # a stream is never known to be the same twice
        return f"stream-{uuid.uuid4().hex}"
    if is_checkpoint(path):
        run_of_checkpoint(path)  # refuses one of a newer format
        return files.sha256_of_file(path / CARD)  # which holds the weights' hash
    kind = kind_of(path)
    if kind == "study":  # it may be unfinished, or have grown: it is the nodes that are done
        graph = files.read_json(path / GRAPH)
        sources = [path / n["name"] for n in graph["nodes"] if n["command"] not in SUMMARIES]
        digests = [digest_of(node) if is_done(node) else None for node in sources]
        return files.sha256_of_json([graph["primary"], graph["runs"], digests])
    if kind is not None:
        read_result(path)
        return read_manifest(path)["digest"]
    return files.sha256_of_json([files.quick_digest(file) for file in files.expand(path)])
