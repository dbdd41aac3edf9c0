"""The log of every message and scheduling decision, which ACCELCI_DEBUG switches on."""

import logging
import sys

from accelci.backends.model import Environment
from accelci.errors import UsageError
from accelci.github.commands import disarm

_MAX_LINE = 2000

# Outside the logging tree, so that pytest's log options and the user's handlers do not reach it.
log = logging.Logger("accelci", logging.INFO)


class _Formatter(logging.Formatter):
    """Writes one bounded line per record, which no test's text can turn into a workflow command."""

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()[:_MAX_LINE].encode("unicode_escape").decode()
        return disarm(f"accelci debug {record.relativeCreated / 1000:8.3f} {text}")


def configure(env: Environment) -> None:
    """Log to standard error if ACCELCI_DEBUG is 1, and to that file if it is a path."""
    value = env.get("ACCELCI_DEBUG", "")
    if value.lower() in ("", "0", "false") or log.handlers:
        return
    try:
        to_stderr = value.lower() in ("1", "true")
        handler = logging.StreamHandler(sys.stderr) if to_stderr else logging.FileHandler(value)
    except OSError as error:
        raise UsageError(
            f"Cannot write the debug log {value}: {error.strerror}.",
            "Set ACCELCI_DEBUG to 1, or to another file.",
        ) from error
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
