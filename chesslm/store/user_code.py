"""Code as syntax trees, hashed to notice an edit. Also the files behind a user's function."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chesslm.utils import files, plugins
from chesslm.utils.errors import UserError


class UserCode:
    """A function's file, and those that it imports from the same folder or package."""

    def __init__(self, key: str, name: str) -> None:
        module, _, function = name.partition(":")
        self.package, self.function = module.partition(".")[0], function.partition(".")[0]
        self.file = plugins.source_file(key, name)
        self.root = self.file.parents[module.count(".") + (self.file.name == "__init__.py")]
        self.is_installed = self.root.name in ("site-packages", "dist-packages")

    def all_files(self) -> list[Path]:
        found = [self.file]
        for path in found:  # grows
            found += sorted(self._imported_by(path, _parse(path)) - set(found))
        return found

    def digest(self) -> str:
        """Comments do not count, nor functions, imports and constants that it never reaches."""
        wanted = {self.file: {self.function}}
        code: dict[Path, list[str]] = {}
        waiting = {self.file}
        while waiting:
            path = waiting.pop()
            used = _reached(_parse(path), wanted[path])
            # Not `_as_json`: stored folders hold the hash of this text, and must still match it.
            code[path] = [ast.unparse(each) for each in used]
            names = wanted[path].union(*map(_mentioned, used))
            for other in self._imported_by(path, used) - {path}:
                if not names <= wanted.setdefault(other, set()):
                    wanted[other] |= names
                    waiting.add(other)
        return files.sha256_of_json([each for path in sorted(code) for each in code[path]])

    def _imported_by(self, path: Path, statements: list[ast.stmt]) -> set[Path]:
        package = path.relative_to(self.root).parts[:-1]
        found = set()
        for module in [package, *_imported_modules(package, statements)]:
            for depth in range(1, len(module) + 1):  # its packages run first
                stem = self.root.joinpath(*module[:depth])
                found |= {p for p in (stem / "__init__.py", stem.with_suffix(".py")) if p.is_file()}
        return {each for each in found if self._is_own(Path(each.relative_to(self.root).parts[0]))}

    def _is_own(self, top: Path) -> bool:
        if top.stem == "chesslm" or (self.is_installed and top.stem != self.package):
            return False
        spec = importlib.util.find_spec(top.stem)  # a library of the same name comes first
        return bool(spec and Path(spec.origin or self.root / top).is_relative_to(self.root / top))


def syntax_digest(path: Path) -> str:
    """Comments, docstrings and formatting do not count, and nor does the version of Python."""
    return files.sha256_of_json(_as_json(_parse(path)))


def _as_json(node: Any) -> Any:
    """Without empty fields, which new Pythons add. `ast.dump` and `ast.unparse` vary among them."""
    if isinstance(node, list):
        return [_as_json(each) for each in node if not _does_nothing(each)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.JoinedStr):  # early 3.12 puts empty strings among an f-string's parts
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    fields = {name: _as_json(value) for name, value in ast.iter_fields(node) if value is not None}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _parse(path: Path) -> list[ast.stmt]:
    try:
        return ast.parse(path.read_bytes()).body
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}.") from None


def _imported_modules(
    package: tuple[str, ...], statements: list[ast.stmt]
) -> Iterator[tuple[str, ...]]:
    """Each as the parts of its full name. In `from a import b`, b may be a module."""
    for node in (node for each in statements for node in ast.walk(each)):
        match node:
            case ast.Import(aliases):
                yield from (tuple(x.name.split(".")) for x in aliases)
            case ast.ImportFrom(module, aliases, level):
                start = package[: len(package) + 1 - level] if level else ()
                parts = module.split(".") if module else []
                yield from ((*start, *parts, x.name) for x in aliases)


def _mentioned(statement: ast.stmt) -> Iterator[str]:
    """Every name by which it could mean something in another file."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
                yield name


def _reached(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    wanted = set(names)
    used: list[ast.stmt] = []
    while more := [each for each in statements if each not in used and _matters(each, wanted)]:
        used += more
        wanted |= {n.id for each in more for n in ast.walk(each) if isinstance(n, ast.Name)}
    return [each for each in statements if each in used]


def _matters(statement: ast.stmt, wanted: set[str]) -> bool:
    match statement:
        case ast.FunctionDef(name, decorator_list=[]) | ast.Assign([ast.Name(name)]):
            return name in wanted
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return any((x.asname or x.name).partition(".")[0] in {"*", *wanted} for x in aliases)
    return True  # anything else may have any effect
