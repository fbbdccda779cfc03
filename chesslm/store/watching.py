"""`watch=true`: writing a summary of other folders again whenever they change."""

import logging
import time
from collections.abc import Callable

from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_LEAST_PAUSE_SECONDS = 2
_REST_PER_WORK = 3  # leaves most of the processor to the runs


def keep_current(write_if_stale: Callable[[], object]) -> None:
    """Go on until Ctrl-C. Only the first pass may fail, since that is bad input."""
    write_if_stale()
    log.info("Watching for changes. Stop with Ctrl-C.")
    pause: float = _LEAST_PAUSE_SECONDS
    complaint = None
    while True:
        try:
            time.sleep(pause)
        except KeyboardInterrupt:  # the usual way to end, and nothing is half written
            return
        started = time.monotonic()
        try:
            write_if_stale()
            complaint = None
        except (UserError, OSError) as error:  # the input may be half written, or on the move
            if str(error) != complaint:
                log.warning("Not updated, and still watching: %s", error)
            complaint = str(error)
        pause = max(_LEAST_PAUSE_SECONDS, _REST_PER_WORK * (time.monotonic() - started))
