"""The folder contract: a command reads finished folders and writes one.

`result.json` is written last. With it a folder is done; without it, a rerun resumes.
"""

import contextlib
import errno
import functools
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import yaml

import chesslm
from chesslm.runs import files, ranks
from chesslm.runs.errors import Interrupted, UserError
from chesslm.runs.locks import LOCK, locked
from chesslm.runs.settings import GROWS, INPUT, OPERATIONAL, WriterSettings

FORMAT_VERSION = 1
CONFIG, MANIFEST, METRICS, RESULT = "config.yaml", "manifest.json", "metrics.jsonl", "result.json"
FAILURE, ROLLOUTS, GRAPH = "failure.txt", "rollouts.jsonl", "graph.json"
SUMMARIES = ("fit", "report")  # a study's last nodes, which go ahead on whatever has finished
# Scratch space for resuming. Like the names beside it, it is no part of a folder's digest.
STATE = "state"
_BOOKKEEPING = {CONFIG, MANIFEST, METRICS, RESULT, LOCK, FAILURE, ROLLOUTS, "wandb"}

Result = dict[str, Any]
S = TypeVar("S", bound=WriterSettings)
log = logging.getLogger(__name__)


class Folder:
    """An output folder that this process holds the lock on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / STATE

    def log(self, record: dict[str, Any], name: str = METRICS) -> None:
        if ranks.is_main():
            with (self.path / name).open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")

    def log_sizes(self) -> dict[str, int]:
        """How far each appended file has got: save this with a checkpoint."""
        return {path.name: path.stat().st_size for path in self.path.glob("*.jsonl")}

    def rewind_logs(self, sizes: dict[str, int]) -> None:
        """Drop what was appended after a checkpoint, so that a resumed run repeats no line."""
        for name, size in self.log_sizes().items() if ranks.is_main() else ():
            os.truncate(self.path / name, min(size, sizes.get(name, 0)))


def write_folder(
    kind: str, settings: S, command: Callable[[S, Folder], Result | None]
) -> Result | None:
    """Run `command` into `settings.out`, unless that folder already holds its result.

    A command that returns None has handed its work on, and leaves the folder unfinished.
    """
    out = settings.out
    manifest = _new_manifest(kind, settings)
    if _is_current(settings, manifest):
        note_reuse(out)
        return read_result(out)
    if not ranks.is_main():
        return command(settings, Folder(out)) if settings.uses_all_ranks else None
    if not settings.uses_all_ranks:
        ranks.work_alone()
    out.mkdir(parents=True, exist_ok=True)
    with locked(out, patience_seconds=1):  # outlasts a look by `status`
        if _is_current(settings, manifest):  # finished between the first look and the lock
            return read_result(out)
        if _holds_data(out) and read_manifest(out)["code"] != manifest["code"]:
            log.warning("Going on in %s, which another version of the code began.", out)
        (out / RESULT).unlink(missing_ok=True)
        (out / FAILURE).unlink(missing_ok=True)
        with _noting_failure(out):
            files.write_json(out / MANIFEST, manifest)
            config = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False)
            files.write_text(out / CONFIG, config)
            (out / METRICS).touch()
            result = command(settings, Folder(out))
            if result is None:
                return None
            if kind != "study":  # its nodes are folders in their own right, with their own hashes
                hashes = _hash_data(out)
                digest = files.sha256_of_json([kind, hashes])
                files.write_json(out / MANIFEST, manifest | {"files": hashes, "digest": digest})
            files.write_json(out / RESULT, result)
        if not settings.keys_marked(GROWS):
            shutil.rmtree(out / STATE, ignore_errors=True)
    return result


def note_reuse(out: Path) -> None:
    log.info("%s is already done.", out)
    if read_manifest(out)["code"] != code_version():
        log.warning("%s was made by another version of the code.", out)


@contextlib.contextmanager
def _noting_failure(out: Path) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        raise
    except Exception as error:
        with contextlib.suppress(OSError):  # the disk may be the cause
            files.write_text(out / FAILURE, f"{str(error) or type(error).__name__}\n")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Make room, then run the same command again to go on."
            raise UserError(f"Cannot write in {out}: {error.strerror}. {advice}") from error
        raise


def is_up_to_date(kind: str, settings: WriterSettings) -> bool:
    """Whether running the command would do nothing. Raises if it would be refused."""
    return _is_current(settings, _new_manifest(kind, settings))


def is_done(path: Path) -> bool:
    return (path / RESULT).is_file()


def kind_of(path: Path) -> str | None:
    """The command that wrote `path`, or None if it is not a chesslm folder."""
    return read_manifest(path)["kind"] if (path / MANIFEST).is_file() else None


def read_manifest(path: Path) -> dict[str, Any]:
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
    return manifest


def read_result(path: Path, *kinds: str) -> Result:
    """The result of a finished folder, which must be of one of `kinds` if any are given."""
    kind = read_manifest(path)["kind"]
    if kinds and kind not in kinds:
        raise UserError(f"{path} is a {kind} folder; expected {' or '.join(kinds)}.")
    if not is_done(path):
        raise UserError(f"{path} is unfinished. Run its `chesslm {kind}` command again.")
    return files.read_json(path / RESULT)


def read_config(path: Path) -> dict[str, Any]:
    return yaml.safe_load((path / CONFIG).read_bytes())


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """What a run has logged so far: nothing, if it has not begun."""
    return files.read_jsonl(path / METRICS) if (path / METRICS).exists() else []


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / "checkpoints" / f"step-{step:06d}"


def digest_of(path: Path) -> str:
    """What an input is known by, wherever it has been moved."""
    if str(path) == "-" or path.is_fifo():  # a stream is never known to be the same twice
        return f"stream-{uuid.uuid4().hex}"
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


@functools.cache
def code_version() -> str:
    root = Path(str(resources.files("chesslm")))
    # A wheel holds conf/ and slurm/ inside the package, and a checkout beside it.
    own = [
        p
        for p in sorted(root.rglob("*.py"))
        if p.relative_to(root).parts[0] not in ("conf", "slurm")
    ]
    hashes = [files.sha256_of_file(path) for path in own]
    return f"{chesslm.__version__}+{files.sha256_of_json(hashes)[:12]}"


def _new_manifest(kind: str, settings: WriterSettings) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for key in settings.keys_marked(INPUT):
        value = getattr(settings, key)
        if isinstance(value, list):
            inputs[key] = [digest_of(path) for path in value]
        else:
            inputs[key] = None if value is None else digest_of(value)
    ignored = {*settings.keys_marked(OPERATIONAL), *inputs}
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "code": code_version(),
        "seed": getattr(settings, "seed", None),
        "inputs": inputs,
        "settings": settings.model_dump(mode="json", exclude=ignored),
    }


def _is_current(settings: WriterSettings, new: dict[str, Any]) -> bool:
    """Whether `out` holds this very result. Refuses a folder that holds other work."""
    out = settings.out
    if out.exists() and not out.is_dir():
        raise UserError(f"out={out} is a file, not a folder.")
    if not _holds_data(out):
        return False
    if not (out / MANIFEST).is_file():
        raise UserError(f"out={out} holds files that chesslm did not write. Choose an empty one.")
    old = read_manifest(out)
    if old["kind"] != new["kind"]:
        raise UserError(f"out={out} is a {old['kind']} folder. Choose another.")
    if new["kind"] == "study":  # each node decides for itself
        return False
    before, after = old["settings"] | old["inputs"], new["settings"] | new["inputs"]
    if after.keys() - before.keys():  # newer than the folder: their defaults are the old behaviour
        before = _defaults(new["kind"]) | before
    changed = [key for key in after if before[key] != after[key]]
    grown = [key for key in settings.keys_marked(GROWS) if after[key] > before[key]]
    refused = [key for key in changed if key not in grown]
    if refused and not settings.redo_when_stale:
        lines = [
            f"  {key}: its contents differ"
            if key in new["inputs"]
            else f"  {key}: {json.dumps(before[key])} there, {json.dumps(after[key])} here"
            for key in refused
        ]
        raise UserError("\n".join([f"{out} has other settings. Choose another out=.", *lines]))
    is_outdated = settings.redo_when_stale and old["code"] != new["code"]
    return is_done(out) and not changed and not is_outdated


def _defaults(kind: str) -> dict[str, Any]:
    from omegaconf import OmegaConf

    texts = (
        resources.files("chesslm.conf") / f"{name}.yaml" for name in ("_runtime", "_training", kind)
    )
    merged: Any = OmegaConf.merge(*(OmegaConf.create(text.read_text("utf-8")) for text in texts))
    return OmegaConf.to_container(merged)  # type: ignore[return-value]


def _holds_data(out: Path) -> bool:
    """False for a run that failed before making anything: a corrected one may take its place."""
    if not out.is_dir():
        return False
    names = {p.name for p in out.iterdir() if not p.name.endswith(files.PARTIAL_SUFFIX)}
    names -= {LOCK, FAILURE}
    return bool(names) and (MANIFEST not in names or RESULT in names or bool(names - _BOOKKEEPING))


def _hash_data(out: Path) -> dict[str, str]:
    tops = [path for path in out.iterdir() if path.name not in {*_BOOKKEEPING, STATE}]
    paths = [path for top in tops for path in ([top] if top.is_file() else top.rglob("*"))]
    return {
        path.relative_to(out).as_posix(): files.sha256_of_file(path)
        for path in sorted(paths)
        if path.is_file() and path.suffix != files.PARTIAL_SUFFIX
    }
