"""What any chesslm process does around its work: its log, its messages and its exit status."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator

from chesslm.utils import ranks
from chesslm.utils.errors import Interrupted, UserError


@contextlib.contextmanager
def as_a_program() -> Iterator[None]:
    logger = logging.getLogger("chesslm")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if ranks.is_main() else logging.ERROR)
    logger.propagate = False
    try:
        yield
        sys.stdout.flush()
        ranks.leave()
    except BrokenPipeError:  # as in `chesslm show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except (Interrupted, KeyboardInterrupt) as error:
        stop = error if isinstance(error, Interrupted) else Interrupted(signal.SIGINT)
        print(stop, file=sys.stderr)
        sys.exit(stop.exit_code)
