"""One node's process. It is handed the node whole, and parses no command line."""

import json
import logging
import sys
from pathlib import Path

from chesslm import stages
from chesslm.store import index
from chesslm.store.contract import SUMMARIES, is_done
from chesslm.study.node import Node
from chesslm.utils.errors import UserError
from chesslm.utils.program import as_a_program

log = logging.getLogger("chesslm.study.worker")  # not __name__, which may be __main__


def work(node: Node, study: Path) -> None:
    with as_a_program():
        log.info("$ %s", node.command_line())
        for parent in index.read_graph(study)["nodes"]:
            # Slurm may start a job whose parent has failed, and left its last result standing.
            is_needed = parent["name"] in node.after and node.command not in SUMMARIES
            if (
                is_needed
                and is_done(study / parent["name"])
                and not index.is_at_its_end(study, parent)
            ):
                raise UserError(f"{parent['name']} has not reached its steps= yet.")
        stages.execute_and_print(stages.table()[node.command], node.settings)


def python_arguments(node: Node, study: Path) -> list[str]:
    """For a job. -P keeps a checkout in the working directory from shadowing its code."""
    stored = node.to_json() | {"command_line": ""}
    return ["-P", "-m", "chesslm.study.worker", str(study), json.dumps(stored)]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    work(Node.from_json(json.loads(sys.argv[2]), folder), folder)
