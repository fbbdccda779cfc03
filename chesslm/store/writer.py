"""The one way to write a folder: check what it holds, lock it, run a command, and seal it."""

import contextlib
import errno
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from chesslm.config.fields import GROWS, INPUT, OPERATIONAL, WriterSettings, as_list
from chesslm.store import hashes
from chesslm.store.code_history import code_version, continued, read_history
from chesslm.store.contract import (
    CONFIG,
    FAILURE,
    MANIFEST,
    METRICS,
    PROFILE,
    RECIPE,
    REPLACED,
    RESULT,
    ROLLOUTS,
    CodeSpan,
    Manifest,
    Result,
    digest_of,
    is_done,
    read_manifest,
    read_metrics,
    read_result,
)
from chesslm.store.locks import LOCK, locked
from chesslm.store.migrate import FORMAT_VERSION
from chesslm.store.progress import live_digest
from chesslm.store.tracking import Tracker
from chesslm.store.user_code import UserCode
from chesslm.store.watching import keep_current, watched_digest
from chesslm.utils import files, ranks
from chesslm.utils.errors import Interrupted, OtherSettings, UserError

# Scratch space for resuming. Like the names beside it, it is no part of a folder's digest.
_STATE = "state"
_BOOKKEEPING = {
    CONFIG,
    RECIPE,
    MANIFEST,
    RESULT,
    LOCK,
    METRICS,
    ROLLOUTS,
    PROFILE,
    FAILURE,
    "wandb",
}

S = TypeVar("S", bound=WriterSettings)
log = logging.getLogger(__name__)


class Folder:
    """An output folder that this process holds the lock on."""

    def __init__(self, kind: str, settings: Any, manifest: Manifest) -> None:
        self.kind, self.settings, self.manifest = kind, settings, manifest
        self.path: Path = settings.out
        self.state = self.path / _STATE
        self.set_apart: set[Path] = set()  # folders in it that are no part of this result
        self.is_logging = True

    @contextlib.contextmanager
    def metrics(self, **facts: Any) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield a function that logs a line of `metrics.jsonl`, with a copy for wandb."""

        def record(line: dict[str, Any]) -> None:
            self.append(METRICS, line)
            tracker.log(line)

        with Tracker(self.kind, self.settings, facts) as tracker:
            yield record

    def append(self, name: str, line: dict[str, Any]) -> None:
        if ranks.is_main() and self.is_logging:
            with (self.path / name).open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")

    def log_sizes(self) -> dict[str, int]:
        """How far each appended file has got: save this with a checkpoint."""
        return {path.name: path.stat().st_size for path in self.path.glob("*.jsonl")}

    def rewind_logs(self, sizes: dict[str, int]) -> None:
        """Drop what was appended after a checkpoint, so that a resumed run repeats no line."""
        for name, size in self.log_sizes().items() if ranks.is_main() else ():
            os.truncate(self.path / name, min(size, sizes.get(name, 0)))
        if ranks.is_main():
            logged = read_metrics(self.path)
            steps_done = logged[-1].get("step", 0) if logged else 0
            self.record_code(continued(self.manifest["code_history"], steps_done))

    def set_aside_beyond(self, step: int) -> None:
        """Before steps are taken again: a finished result that they would overwrite is copied."""
        if not (ranks.is_main() and is_done(self.path)):
            return
        if (steps := read_result(self.path)["steps"]) > step:
            aside = self.path / REPLACED / f"steps-{steps}"
            skipped = shutil.ignore_patterns(REPLACED, _STATE, LOCK, "wandb")
            shutil.copytree(self.path, aside, ignore=skipped, dirs_exist_ok=True)
            log.warning(
                "No state was kept at step %d to go on from. That result is in %s.", steps, aside
            )
            (self.path / RESULT).unlink()
            _write_config(self)

    def record_code(self, history: list[CodeSpan]) -> None:
        self.manifest["code_history"] = history
        if not is_done(self.path):
            files.write_json(self.path / MANIFEST, self.manifest)
        elif self.settings.saves_progress:  # the earlier result stands until this one is sealed
            standing = files.read_json(self.path / MANIFEST)
            files.write_json(self.path / MANIFEST, standing | {"code_history": history})


def write_folder(
    kind: str, settings: S, command: Callable[[S, Folder], Result | None]
) -> Result | None:
    """Run `command` into `settings.out`, unless that folder already holds its result.

    A command that returns None has handed its work on, and leaves the folder unfinished.
    """
    if settings.is_watching():
        keep_current(
            lambda: is_up_to_date(kind, settings) or _write_once(kind, settings, command),
            [path for key in settings.keys_marked(INPUT) for path in getattr(settings, key)],
            settings.out,
        )
        return None
    return _write_once(kind, settings, command)


def _write_once(
    kind: str, settings: S, command: Callable[[S, Folder], Result | None]
) -> Result | None:
    out, manifest = settings.out, _new_manifest(kind, settings)
    folder = Folder(kind, settings, manifest)
    if _is_current(settings, manifest):
        note_reuse(out)
        return read_result(out)
    for key in settings.keys_marked(INPUT):
        for path in as_list(getattr(settings, key)):
            hashes.check_input(key, path)
    if not ranks.is_main():
        return command(settings, folder) if settings.uses_all_ranks else None
    if not settings.uses_all_ranks:
        ranks.work_alone()
    out.mkdir(parents=True, exist_ok=True)
    with locked(out, patience_seconds=1):  # outlasts a look by `status`
        if _is_current(settings, manifest):  # finished between the first look and the lock
            return read_result(out)
        is_resumed = settings.saves_progress and holds_data(out)
        if is_resumed and read_manifest(out)["code"] != manifest["code"]:
            log.warning("Going on in %s, which another version of the code began.", out)
        with _noting_failure(out):
            _begin(folder, read_history(out) if is_resumed else [])
            if (result := command(settings, folder)) is not None:
                _seal(folder, result)
    return result


def is_up_to_date(kind: str, settings: WriterSettings) -> bool:
    """Whether running the command would do nothing. Raises if it would be refused."""
    return _is_current(settings, _new_manifest(kind, settings))


def note_reuse(out: Path) -> None:
    log.info("%s is already done.", out)
    if read_manifest(out)["code"] != code_version():
        log.warning("%s was made by another version of the code.", out)


def _begin(folder: Folder, earlier_code: list[CodeSpan]) -> None:
    """A finished result stays, with its manifest and keys, until the new one is ready."""
    (folder.path / FAILURE).unlink(missing_ok=True)
    if folder.settings.is_index:  # its result only repeats what its nodes hold
        (folder.path / RESULT).unlink(missing_ok=True)
    # A training stage corrects this as it resumes, once it knows from which step.
    logged = read_metrics(folder.path) if earlier_code else []
    folder.record_code(continued(earlier_code, logged[-1].get("step") if logged else None))
    if not is_done(folder.path):
        _write_config(folder)
    (folder.path / METRICS).touch()
    if not folder.settings.saves_progress:
        folder.rewind_logs({})


def _write_config(folder: Folder) -> None:
    config = yaml.safe_dump(folder.settings.model_dump(mode="json"), sort_keys=False)
    files.write_text(folder.path / CONFIG, config)


def _seal(folder: Folder, result: Result) -> None:
    manifest = folder.manifest
    if not folder.settings.is_index:
        manifest = hashes.sealed(manifest, folder.path, _data_files(folder))
    (folder.path / RESULT).unlink(missing_ok=True)  # so that it never stands beside other keys
    _write_config(folder)
    files.write_json(folder.path / MANIFEST, manifest)
    files.write_json(folder.path / RESULT, result)
    if not folder.settings.keys_marked(GROWS):
        shutil.rmtree(folder.state, ignore_errors=True)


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


def _new_manifest(kind: str, settings: WriterSettings) -> Manifest:
    identify = live_digest if settings.reads_live_logs else digest_of
    identify = watched_digest if settings.is_watching() else identify

    def digest(value: Any) -> Any:
        return list(map(digest, value)) if isinstance(value, list) else value and identify(value)

    inputs = {key: digest(getattr(settings, key)) for key in settings.keys_marked(INPUT)}
    ignored = {*settings.keys_marked(OPERATIONAL), *inputs}
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "code": code_version(),
        "code_history": [],
        "stamps": {},
        "seed": getattr(settings, "seed", None),
        "inputs": inputs,
        "functions": {k: UserCode(k, v).digest() for k, v in settings.user_functions().items()},
        "settings": settings.model_dump(mode="json", exclude=ignored),
    }


def check_place(kind: str, out: Path) -> None:
    """Refuse an `out` that this kind of folder cannot go in, whatever its settings."""
    if file := next((path for path in (out, *out.parents) if path.is_file()), None):
        where = "is" if file == out else f"is inside {file}, which is"
        raise UserError(f"out={out} {where} a file, not a folder.")
    if not holds_data(out):
        return
    if not (out / MANIFEST).is_file():
        raise UserError(f"out={out} holds files that chesslm did not write. Choose an empty one.")
    if (found := read_manifest(out)["kind"]) != kind:
        raise UserError(f"out={out} is a folder written by {found}. Choose another.")


def _is_current(settings: WriterSettings, new: Manifest) -> bool:
    """Whether `out` holds this very result. Refuses a folder that holds other work."""
    out = settings.out
    check_place(new["kind"], out)
    if settings.is_index or settings.always_reruns or not holds_data(out):
        return False
    old = read_manifest(out)
    changes = _changes(old, new)
    if is_done(out) or (out / _STATE).exists():  # otherwise a mended function starts from nothing
        for key, name in settings.user_functions().items():
            if old["functions"].get(key) != new["functions"][key]:
                changes.setdefault(key, f"the code of {name} has been edited")
    if settings.redo_when_stale:
        is_stale = changes or old["code"] != new["code"]
    else:
        fixed = [key for key in changes if key not in settings.keys_marked(GROWS)]
        if refused := [f"  {key}: {changes[key]}" for key in fixed]:
            advice = "Choose another out=, or delete it to have it made again."
            raise OtherSettings("\n".join([f"{out} has other settings. {advice}", *refused]))
        is_stale = changes
    # A redo that was cut short may have replaced some of the files.
    can_redo = settings.redo_when_stale or settings.keys_marked(GROWS)
    return is_done(out) and not is_stale and not (can_redo and hashes.changed_files(out))


def _changes(old: Manifest, new: Manifest) -> dict[str, str]:
    before, after = old["settings"] | old["inputs"], new["settings"] | new["inputs"]
    return {
        key: "its contents differ"
        if key in new["inputs"]
        else f"{json.dumps(before.get(key))} there, {json.dumps(after[key])} here"
        for key in after
        if before.get(key) != after[key]
    }


def holds_data(out: Path) -> bool:
    """False for a run that failed before making anything: a corrected one may take its place."""
    if not out.is_dir():
        return False
    names = {p.name for p in out.iterdir() if not p.name.endswith(files.PARTIAL_SUFFIX)}
    names -= {LOCK, FAILURE}
    return bool(names) and (MANIFEST not in names or RESULT in names or bool(names - _BOOKKEEPING))


def _data_files(folder: Folder) -> list[Path]:
    tops = [
        path for path in folder.path.iterdir() if path.name not in {*_BOOKKEEPING, _STATE, REPLACED}
    ]
    paths = [path for top in tops for path in ([top] if top.is_file() else top.rglob("*"))]
    return [
        path
        for path in paths
        if path.is_file() and path.suffix != files.PARTIAL_SUFFIX
        if path.parent not in folder.set_apart
    ]
