import ast
from pathlib import Path

import chesslm

# A package may import from its own row and from those below it.
LAYERS = [
    {"__main__", "cli", "__init__"},
    {"study", "report"},
    {"commands", "train", "exchange", "analyses", "verify"},
    {"measure", "laws"},
    {"tasks"},
    {"model", "data", "settings"},
    {"rules", "runs"},
]


def test_imports_point_one_way():
    depth = {name: row for row, names in enumerate(LAYERS) for name in names}
    root = Path(chesslm.__file__).parent
    upward = []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "chesslm":
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [f"{path}: {name}" for name in targets if depth[name] < depth[own]]
    assert not upward
