"""`chesslm.run`: a command from Python. Its keys become the words of a command line."""

import contextlib
import importlib
import importlib.util
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chesslm import commands, stages
from chesslm.config import overrides, spelling
from chesslm.config.fields import WriterSettings
from chesslm.store.contract import Result, is_done, read_result
from chesslm.store.saved_functions import save_function
from chesslm.store.user_code import UserCode
from chesslm.study.graph import Graph
from chesslm.utils.errors import Interrupted, UserError


def run_command(command: str, keys: dict[str, Any]) -> Result | None:
    chosen = commands.get(command)
    try:
        words = [_word(command, key, value) for key, value in spelling.python_items(keys)]
        settings = commands.parse(command, words)
        with _logging_to_stderr(), _freshly_imported(_users_functions(command, settings)):
            stages.execute(chosen, settings)
    except OSError as error:
        raise UserError(str(error)) from error
    except Interrupted as stop:  # as neither of these is an Exception, a caller's loop ends too
        if stop.exit_code == 128 + signal.SIGINT:
            raise KeyboardInterrupt(str(stop)) from None
        raise SystemExit(stop.exit_code) from stop
    writes = isinstance(settings, WriterSettings) and not getattr(settings, "dry_run", False)
    return read_result(settings.out) if writes and is_done(settings.out) else None


def _word(command: str, key: str, value: Any) -> str:
    """A string is read as if it had been typed, but needs no quotes where Hydra's grammar would."""
    value = _with_functions_saved(key, value)
    if key == "study" and isinstance(value, str | os.PathLike):
        return f"{key}={os.fspath(value)}"
    is_path = overrides.takes_paths(overrides.key_of(key), commands.get(command).settings)
    if isinstance(value, str) and (is_path or spelling.is_one_value(value)):
        return f"{key}={value}"
    return f"{key}={spelling.python_value(key, value)}"


def _with_functions_saved(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_functions_saved(key, item) for item in value]
    return save_function(key, value) if callable(value) else value


def _users_functions(command: str, settings: Any) -> set[tuple[str, str]]:
    if command == "study":
        named = {each for node in Graph(settings).nodes.values() for each in node.functions()}
        return {(key, name) for key, name in named if ":" in name}
    return set(settings.user_functions().items()) if isinstance(settings, WriterSettings) else set()


@contextlib.contextmanager
def _freshly_imported(functions: set[tuple[str, str]]) -> Iterator[None]:
    """A folder records the code in the user's files, so an earlier import of them must not run."""
    importlib.invalidate_caches()
    own = [code for code in (UserCode(*each) for each in functions) if not code.is_installed]
    names = set()
    for code in own:
        for path in code.all_files():
            parts = path.relative_to(code.root).with_suffix("").parts
            names.add(".".join(parts).removesuffix(".__init__"))
            with contextlib.suppress(OSError):  # it would hide an edit within the same second
                Path(importlib.util.cache_from_source(str(path))).unlink()
    callers = {name: sys.modules.pop(name) for name in names & sys.modules.keys()}
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(callers)


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """As on the command line, unless the caller has set up logging."""
    logger, handler = logging.getLogger("chesslm"), logging.StreamHandler()
    level = logger.level
    if not logger.hasHandlers():
        logger.addHandler(handler)
        logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
