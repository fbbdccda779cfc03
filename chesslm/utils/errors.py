"""Failures that the command line reports in one message, without a traceback."""


class UserError(Exception):
    """Bad input or settings. The message names the cause and, where there is one, the fix."""


class Diverged(UserError):
    """A loss or a gradient is no longer a finite number."""


class OtherSettings(UserError):
    """A folder holds other work than was asked for. Later lines have the differences."""


class Interrupted(Exception):
    """A signal stopped the run; the same command resumes it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped before the end. Run the same command again to go on.")
        self.exit_code = 128 + signal_number


def excerpt(text: str, limit: int = 60) -> str:
    """The start of some input for a message: quoted, and with control characters escaped."""
    line = text.strip().partition("\n")[0].partition("\r")[0]
    return repr(line if len(line) <= limit else line[:limit] + "…")
