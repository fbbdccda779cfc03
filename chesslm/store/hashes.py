"""The hashes of a folder's files: recording them, and checking them before the folder is read."""

import functools
from collections.abc import Iterable
from pathlib import Path

from chesslm.store.contract import Manifest, is_done, kind_of, read_manifest
from chesslm.utils import files
from chesslm.utils.errors import UserError

# A larger file is hashed again only if its size or its time has changed, as in git.
LARGE_BYTES = 64 << 20
_CHECKPOINTS = "checkpoints/"  # people delete old ones to save room, and a model checks its own


def sealed(manifest: Manifest, folder: Path, paths: Iterable[Path]) -> Manifest:
    """With the hashes of these files, and the digest that stands for them all."""
    named = {path.relative_to(folder).as_posix(): path for path in sorted(paths)}
    hashes = {name: files.sha256_of_file(path) for name, path in named.items()}
    stamps = {name: _stamp(path) for name, path in named.items() if is_large(path)}
    digest = files.sha256_of_json([manifest["kind"], hashes])
    return manifest | {"files": hashes, "digest": digest, "stamps": stamps}


def check_input(key: str, folder: Path) -> None:
    """A folder stands for its digest, so it must still hold the files that gave that digest."""
    if not (folder.is_dir() and kind_of(folder) and is_done(folder)):
        return
    if changed := changed_files(folder):
        raise UserError(
            f"{key}={folder}: its {changed[0]} has changed or gone since the folder was written. "
            "Restore it, or make a new folder from the changed data."
        )


def changed_files(folder: Path) -> list[str]:
    manifest = read_manifest(folder)

    def is_unchanged(name: str, sha256: str) -> bool:
        path = folder / name
        if not path.is_file():
            return False
        if not is_large(path):
            return files.sha256_of_file(path) == sha256
        stamp = _stamp(path)
        return stamp == manifest["stamps"].get(name) or _hash_once(path, *stamp) == sha256

    hashes = manifest.get("files", {})
    checked = [name for name in hashes if not name.startswith(_CHECKPOINTS)]
    return [name for name in checked if not is_unchanged(name, hashes[name])]


def is_large(path: Path) -> bool:
    return path.stat().st_size > LARGE_BYTES


def _stamp(path: Path) -> list[int]:
    found = path.stat()
    return [found.st_size, found.st_mtime_ns]


@functools.cache
def _hash_once(path: Path, *stamp: int) -> str:
    return files.sha256_of_file(path)
