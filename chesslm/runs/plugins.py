"""Users' own functions, named in a setting as `module:function`."""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from chesslm.runs import files
from chesslm.runs.errors import UserError


def choose(key: str, name: str, built_in: Mapping[str, Callable] = {}) -> Callable:
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise UserError(f"{key}={name}: choose from {', '.join(built_in)}, or module:function.")
    source_file(key, name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}={name}: {error}") from error


def source_file(key: str, name: str) -> Path:
    if "" not in sys.path:
        sys.path.append("")  # a file in the working directory counts as a module
    module = name.partition(":")[0]
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise UserError(f"{key}={name}: no module {module}. Name a Python file without its .py.")
    return Path(spec.origin)


def source_digest(key: str, name: str) -> str:
    """Of a function's file, so that an edit is noticed.

    Comments do not count, and nor do functions, imports and constants that it never reaches.
    """
    path = source_file(key, name)
    try:
        statements = ast.parse(path.read_bytes()).body
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}.") from None
    wanted = {name.partition(":")[2].partition(".")[0]}
    used: list[ast.stmt] = []
    while more := [each for each in statements if each not in used and _matters(each, wanted)]:
        used += more
        wanted |= {n.id for each in more for n in ast.walk(each) if isinstance(n, ast.Name)}
    return files.sha256_of_json([ast.unparse(each) for each in statements if each in used])


def _matters(statement: ast.stmt, wanted: set[str]) -> bool:
    match statement:
        case ast.FunctionDef(name, decorator_list=[]) | ast.Assign([ast.Name(name)]):
            return name in wanted
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return any((x.asname or x.name).partition(".")[0] in {"*", *wanted} for x in aliases)
    return True  # anything else may have any effect
