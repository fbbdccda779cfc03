"""Write docs/reference.md from the commented configs. Run it after you change one."""

import re
from pathlib import Path

from chesslm import commands
from chesslm.config.command import read_conf

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
SHARED = {"_runtime": "Hardware keys", "_tracking": "wandb keys", "_training": "Training keys"}
INTRODUCTION = """\
# Reference

Every command's keys, with their defaults, and what it reads and writes.
`chesslm COMMAND --help` prints the same. `???` marks a required key.
`scripts/write_reference.py` writes this page from the configs.
"""


def page() -> str:
    sections = [_command(name, each.defaults) for name, each in commands.table().items()]
    sections += [f"## {title}\n\n{_block(read_conf(name))}" for name, title in SHARED.items()]
    sections += [
        _group("Presets", "study", "study"),
        _group("Algorithms", "algorithms", "algorithm"),
        _group("Pretraining recipes", "recipe", "recipe"),
        "## Site file\n\n" + _block((ROOT / "slurm/site.yaml").read_text(encoding="utf-8")),
    ]
    return "\n".join([INTRODUCTION, *sections])


def _command(name: str, defaults: str) -> str:
    links = [
        f"[{title}](#{title.lower().replace(' ', '-')})"
        for group, title in SHARED.items()
        if f"  - {group}\n" in defaults
    ]
    own = re.sub(r"^defaults:\n(  - .*\n)+", "", defaults, flags=re.MULTILINE)
    also = f"\nIt also takes: {', '.join(links)}.\n" if links else ""
    return f"## {name}\n\n{_block(own)}{also}"


def _group(title: str, folder: str, key: str) -> str:
    paths = sorted((ROOT / "conf" / folder).glob("*.yaml"))
    files = [f"`{key}={path.stem}`\n\n{_block(path.read_text(encoding='utf-8'))}" for path in paths]
    return "\n".join([f"## {title}\n", *files])


def _block(text: str) -> str:
    keys = text.removeprefix("# @package _global_\n")
    return f"```yaml\n{keys}```\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
