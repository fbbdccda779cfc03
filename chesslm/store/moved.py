"""Finding a folder's inputs once it has been moved or copied, along with them."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from chesslm.config.fields import Keys, as_list
from chesslm.store.contract import GRAPH, digest_of, read_config, read_manifest
from chesslm.utils.errors import UserError


def find_input(folder: Path, key: str) -> Path | None:
    """The one folder that was given as `key=`, if there was one and it can still be found."""
    if digest := read_manifest(folder)["inputs"].get(key):
        with contextlib.suppress(UserError):
            return locate_input(folder, key, Path(read_config(folder)[key]), digest)
    return None


def keys_with_inputs_found(folder: Path, unneeded: Collection[str] = ()) -> Keys:
    """The keys that made `folder`, with each input at the place where it is now."""
    keys = read_config(folder)
    for key, digests in read_manifest(folder)["inputs"].items():
        if key not in unneeded and keys[key]:
            recorded = zip(as_list(keys[key]), as_list(digests), strict=True)
            found = [str(locate_input(folder, key, Path(path), each)) for path, each in recorded]
            keys[key] = found if isinstance(keys[key], list) else found[0]
    return keys


def locate_input(folder: Path, key: str, recorded: Path, digest: str) -> Path:
    """Where the input is now that `folder` recorded under this path and digest."""
    places = _places(_absolute(folder), _absolute(Path(read_config(folder)["out"])), recorded)
    for place in places:
        with contextlib.suppress(UserError, PermissionError):  # gone, unfinished or not ours
            if digest_of(place) == digest:
                return place
    raise UserError(f"{key}={places[-1]} is no longer what {folder} was made from: give {key}=.")


def _places(folder: Path, made_at: Path, recorded: Path) -> list[Path]:
    beside = _absolute(folder / os.path.relpath(recorded, made_at))
    # A relative path may be from another working directory, which is often above the folder.
    above = [] if recorded.is_absolute() else [each / recorded for each in folder.parents]
    if folder == made_at:
        return [*above, recorded]
    if study := next((each for each in folder.parents if (each / GRAPH).is_file()), None):
        old_study = _without_ending(made_at, folder.relative_to(study))
        if old_study != made_at and _absolute(recorded).is_relative_to(old_study):
            # Never the recorded path: a copy of a study must not depend on the original.
            return [beside, study / _absolute(recorded).relative_to(old_study)]
    return [beside, *above, recorded]


def _without_ending(path: Path, ending: Path) -> Path:
    """`path`, less as many of its last parts as are also the last parts of `ending`."""
    for part in reversed(ending.parts):
        if path.name != part:
            break
        path = path.parent
    return path


def _absolute(path: Path) -> Path:
    """Links are not followed: a node that `reuse=` linked belongs to the study that links it."""
    return Path(os.path.abspath(path))  # noqa: PTH100
