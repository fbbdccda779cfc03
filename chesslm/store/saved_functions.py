"""A function that exists only in memory, such as a notebook's, written out as a module.

A run then imports that module like any other of the user's. So the code whose hash a folder
records is the code that ran, and `like=` and a study's workers can find it.
"""

import ast
import contextlib
import dis
import linecache
import math
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from chesslm.utils import files
from chesslm.utils.errors import UserError

PACKAGE = "saved_functions"  # in the working directory
_ABOUT = '"""Functions that were given to chesslm.run. Keep them with the runs that name them."""\n'


def save_function(key: str, function: Callable) -> str:
    """Returns its `module:function`. The same code and values always get the same name."""
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "function"
    module = _Module(key)
    module.bind(name, function)
    source = module.source()
    stem = f"{name}_{files.sha256_of_json(source)[:8]}"
    if not Path(PACKAGE, "__init__.py").exists():
        files.write_text(Path(PACKAGE, "__init__.py"), _ABOUT)
    files.write_text(Path(PACKAGE, f"{stem}.py"), source)
    return f"{PACKAGE}.{stem}:{name}"


class _Module:
    """Statements that give names the values that they have now."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.bound: dict[str, Any] = {}
        self.imports: list[str] = []
        self.constants: list[str] = []
        self.functions: list[str] = []

    def source(self) -> str:
        heads = ["\n".join(sorted(lines)) for lines in (self.imports, self.constants) if lines]
        return "\n\n\n".join([*heads, *self.functions]) + "\n"

    def bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                raise self._refusal(f"it uses two things that are both called {name}")
            return
        self.bound[name] = value
        if isinstance(value, types.ModuleType) and value.__name__ != "__main__":
            self.imports.append(_aliased(f"import {value.__name__}", value.__name__, name))
        elif isinstance(value, types.FunctionType) and not _is_from_library(value):
            self._bind_function(name, value)
        elif _is_importable(value):
            statement = f"from {value.__module__} import {value.__name__}"
            self.imports.append(_aliased(statement, value.__name__, name))
        else:
            self.constants.append(f"{name} = {self._literal(name, value)}")

    def _bind_function(self, name: str, function: types.FunctionType) -> None:
        """With the values that its defaults had when it was defined, and without annotations."""
        node = self._definition(function)
        if any(isinstance(each, ast.Nonlocal | ast.Global) for each in ast.walk(node)):
            raise self._refusal(f"{name} assigns to a variable outside itself")
        arguments, by_keyword = node.args, function.__kwdefaults__ or {}

        def default(value: Any) -> ast.expr:
            return ast.parse(self._literal(f"a default of {name}", value), mode="eval").body

        arguments.defaults = list(map(default, function.__defaults__ or ()))
        arguments.kw_defaults = [
            default(by_keyword[each.arg]) if each.arg in by_keyword else None
            for each in arguments.kwonlyargs
        ]
        for each in ast.walk(arguments):
            if isinstance(each, ast.arg):
                each.annotation = None
        definition: Any = ast.parse(f"def {name}(): pass").body[0]
        definition.args = arguments
        definition.body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        for other, value in _outer_variables(function):
            self.bind(other, value)
        self.functions.append(ast.unparse(definition))

    def _definition(self, function: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
        code = function.__code__
        linecache.checkcache(code.co_filename)
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if not source:
            raise self._refusal(f"Python has not kept the source of {code.co_name}")
        is_file, found = Path(code.co_filename).is_file(), []
        with contextlib.suppress(SyntaxError):
            # A notebook keeps each cell as it ran, but a file may have been edited since.
            if not is_file or code in _code_within(compile(source, "", "exec", dont_inherit=True)):
                found = list(_definitions_at(ast.parse(source), code))
        if not found:
            raise self._refusal(f"{code.co_filename} has been edited since it was imported")
        if len(found) > 1:
            raise self._refusal("its line has several lambdas, so define it with def")
        return found[0]

    def _literal(self, name: str, value: Any) -> str:
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item()
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind is dict:
            pairs = (f"{self._literal(name, k)}: {self._literal(name, value[k])}" for k in value)
            return f"{{{', '.join(pairs)}}}"
        if kind not in (list, tuple, set, frozenset):
            raise self._refusal(f"{name} is of type {kind.__name__}, which has no form as code")
        items = [self._literal(name, item) for item in value]
        listed = f"[{', '.join(sorted(items) if kind in (set, frozenset) else items)}]"
        return listed if kind is list else f"{kind.__name__}({listed})"

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.key}= cannot be recorded: {cause}. "
            "Put the function in a file, and give it as 'file:function'."
        )


def _aliased(statement: str, own_name: str, name: str) -> str:
    return statement if name == own_name else f"{statement} as {name}"


def _is_importable(value: Any) -> bool:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if module in (None, "__main__") or not isinstance(name, str):
        return False
    return getattr(sys.modules.get(str(module)), name, None) is value


def _is_from_library(function: types.FunctionType) -> bool:
    if not _is_importable(function):
        return False
    path = Path(getattr(sys.modules[function.__module__], "__file__", None) or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_ours = function.__module__.partition(".")[0] == "chesslm"
    return is_installed or is_ours or path.is_relative_to(sysconfig.get_path("stdlib"))


def _code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_within(constant)


def _definitions_at(tree: ast.AST, code: types.CodeType) -> Iterator[ast.FunctionDef | ast.Lambda]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            name = getattr(node, "name", "<lambda>")
            if (name, first_line) == (code.co_name, code.co_firstlineno):
                yield node


def _outer_variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals and closure variables that it reads, with their present values."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, cell.cell_contents
    for code in _code_within(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                yield step.argval, function.__globals__[step.argval]
