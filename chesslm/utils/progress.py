"""Progress bars that also suit a log file."""

import sys
from typing import Any

from chesslm.utils import ranks


def progress_options() -> dict[str, Any]:
    """For tqdm. In a file or a pipe, a line every half minute stands in for the bar."""
    seconds = 0.1 if sys.stderr.isatty() else 30
    return {
        "mininterval": seconds,
        "delay": 0 if seconds < 1 else 5,
        "disable": not ranks.is_main(),
    }
