"""One writer for each folder.

The lock is the kernel's, so it holds across hosts on NFS and goes when its process dies.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from chesslm.utils.errors import UserError

LOCK = ".lock"


@contextmanager
def locked(folder: Path, patience_seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + patience_seconds
    with (folder / LOCK).open("a") as file:
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(f"Another process is writing {folder}.")
            time.sleep(0.05)
        yield


def is_being_written(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    with (folder / LOCK).open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        advice = "Choose an out= on a file system that has locks."
        raise UserError(f"Cannot lock {file.name}: {error.strerror}. {advice}") from error
    return True
