import ast
from collections import defaultdict
from pathlib import Path

import chesslm
from chesslm.tasks import domains

ROOT = Path(chesslm.__file__).parent
# A package may import from its own row and from those below it. `domains` is the list alone.
LAYERS = [
    {"__main__", "cli", "api", "__init__"},
    {"doctor"},
    {"study", "report"},
    {"commands", "show", "train", "exchange", "verify"},
    {"eval", "fit"},
    {"tasks"},
    {"sampling", "model", "data", "config", "store", "domains"},
    {"utils"},
]


def owner(path):
    """The domain that a file belongs to, or None for the core."""
    top, *rest = path.relative_to(ROOT).with_suffix("").parts
    return rest[0] if top == "domains" and rest != ["__init__"] else None


FILES = {path: ast.parse(path.read_bytes()) for path in sorted(ROOT.rglob("*.py"))}
CORE = {path: tree for path, tree in FILES.items() if owner(path) is None}


def imported(node):
    """The full names that some code imports, as tuples."""
    for each in ast.walk(node):
        if isinstance(each, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in each.names)
        elif isinstance(each, ast.ImportFrom):
            yield from ((*each.module.split("."), alias.name) for alias in each.names)


def test_imports_point_one_way():
    depth = {name: row for row, names in enumerate(LAYERS) for name in names}
    upward = []
    for path, tree in CORE.items():
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for statement in tree.body:
            if ast.unparse(statement).startswith("if TYPE_CHECKING:"):
                continue
            # A domain's default methods call up into the core, as its own methods do.
            if path.name == "domain.py" and isinstance(statement, ast.ClassDef):
                continue
            packages = [name[1] for name in imported(statement) if name[:1] == ("chesslm",) != name]
            upward += [f"{path}: {name}" for name in packages if depth[name] < depth[own]]
    assert not upward


def test_only_a_domain_imports_its_code_or_its_libraries():
    libraries = {"chess": "chess", "math_verify": "math"}
    strays = []
    for path, tree in FILES.items():
        for name in imported(tree):
            is_domain = name[:2] == ("chesslm", "domains") and len(name) > 2
            needs = name[2] if is_domain and name[2] in domains.DOMAINS else libraries.get(name[0])
            if needs and needs != owner(path):
                strays.append(f"{path}: {'.'.join(name)}")
    assert not strays


def test_the_core_names_no_domain_format_or_source():
    names = {
        name
        for domain in domains.every()
        for name in (domain.name, *domain.styles, *domain.sources, *domain.commands)
    }
    names -= {"games", "puzzles"}  # also the core's keys for any domain's data
    names -= {"text", "table", "answer"}  # also plain words of the report and the fit
    found = [
        f"{path}:{node.lineno}: {node.value}"
        for path, tree in CORE.items()
        if path != ROOT / "domains/__init__.py"
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.value in names or any(f"domains.{name}" in node.value for name in domains.DOMAINS)
    ]
    assert not found


def test_no_two_modules_or_classes_that_are_read_together_share_a_name():
    """The core is read with any one domain. Two domains may mirror each other."""
    for domain in domains.DOMAINS:
        places = defaultdict(list)
        for path, tree in FILES.items():
            if owner(path) in (None, domain):
                classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
                for name in [path.stem, *classes]:
                    places[name].append(str(path))
        shared = {name: paths for name, paths in places.items() if len(paths) > 1}
        assert not {name: paths for name, paths in shared.items() if not name.startswith("_")}
