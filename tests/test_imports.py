import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import chesslm
from chesslm.domains import DOMAINS
from chesslm.tasks import domains

ROOT = Path(chesslm.__file__).parent
# A package may import from itself and from the rows below it.
LAYERS = [
    {"__main__"},
    {"__init__"},
    {"cli", "api"},
    {"multirun"},
    {"commands"},
    {"inherit", "domains", "doctor"},
    {"study"},
    {"stages"},
    {"report", "verify", "exchange"},
    {"train"},
    {"eval", "fit"},
    {"tasks"},
    {"sampling"},
    {"model"},
    {"data"},
    {"store"},
    {"config"},
    {"utils"},
]


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


FILES = {name_of(path): ast.parse(path.read_bytes()) for path in sorted(ROOT.rglob("*.py"))}


def owner(module):
    """The domain that a module belongs to, or None for the core."""
    top, *rest = module.split(".")
    return rest[0] if top == "domains" and rest else None


def imported(tree):
    """The full names that some code imports: anywhere in it, and for type checking too."""
    for each in ast.walk(tree):
        if isinstance(each, ast.Import):
            yield from (alias.name for alias in each.names)
        elif isinstance(each, ast.ImportFrom):
            yield from (f"{each.module}.{alias.name}" for alias in each.names)


def own_modules(tree):
    for name in imported(tree):
        if name.split(".")[0] == "chesslm":
            name = name.removeprefix("chesslm.")
            yield next((x for x in (name, name.rpartition(".")[0]) if x in FILES), "__init__")


IMPORTS = {module: set(own_modules(tree)) for module, tree in FILES.items()}


def test_imports_point_down():
    depth = {name: row for row, names in enumerate(LAYERS) for name in names}
    wrong = [
        f"{module}: {other}"
        for module, others in IMPORTS.items()
        for other in others
        if (own := module.split(".")[0]) != (theirs := other.split(".")[0])
        if depth[theirs] <= depth[own]
    ]
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_only_the_entry_points_read_a_command_line():
    readers = {module for module, others in IMPORTS.items() if "config.overrides" in others}
    assert readers <= {"cli", "api", "multirun", "commands"}


def test_only_a_domain_imports_its_code_or_its_libraries():
    libraries = {"chess": "chess", "math_verify": "math"}
    strays = []
    for module, tree in FILES.items():
        needed = {libraries.get(name.split(".")[0]) for name in imported(tree)}
        needed |= set(map(owner, IMPORTS[module]))
        strays += [f"{module}: {name}" for name in needed - {None, owner(module)}]
    assert not strays


def test_the_core_names_no_domain_format_or_source():
    names = {
        name
        for domain in domains.every()
        for name in (domain.name, *domain.styles, *domain.sources, domain.problems.name)
    }
    names -= {"puzzles"}  # also the core's key for any domain's problems
    names -= {"text", "table", "answer"}  # also plain words of the report and the fit
    found = [
        f"{module}:{node.lineno}: {node.value}"
        for module, tree in FILES.items()
        if owner(module) is None and module not in ("domains", "store.migrate")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.value in names or any(f"domains.{name}" in node.value for name in DOMAINS)
    ]
    assert not found


def test_no_two_classes_that_are_read_together_share_a_name():
    """The core is read with any one domain. Two domains may mirror each other."""
    for domain in DOMAINS:
        places = defaultdict(list)
        for module, tree in FILES.items():
            for node in tree.body if owner(module) in (None, domain) else ():
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(module)
        assert not {name: modules for name, modules in places.items() if len(modules) > 1}
