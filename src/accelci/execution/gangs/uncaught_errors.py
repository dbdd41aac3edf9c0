"""Reads the exceptions that have ended the Python processes of a gang."""

import contextlib
import json
from collections import deque
from pathlib import Path

from accelci.worker.codec import ProtocolError, from_json
from accelci.worker.protocol import Uncaught
from accelci.worker.site.accelci_watch import UNCAUGHT_SUFFIX

_MAX_ERRORS = 256


class UncaughtErrors:
    """The file to which a gang's processes add a line each. It owns that file, which outlasts the gang."""

    def __init__(self, scratch: Path) -> None:
        self._path = Path(f"{scratch}{UNCAUGHT_SUFFIX}")
        self._offset = 0

    def create(self) -> None:
        """Create the file. Without it, processes record nothing."""
        self._path.touch()

    def take(self, since: float, until: float) -> list[Uncaught]:
        """Return the unread errors between these times of the host's monotonic clock."""
        errors: deque[Uncaught] = deque(maxlen=_MAX_ERRORS)
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                # A process that was killed as it wrote still fails its launcher.
                with contextlib.suppress(ProtocolError, ValueError, TypeError, LookupError):
                    record = from_json(Uncaught, json.loads(line))
                    errors.extend([record] if since <= record.error.at <= until else [])
            self._offset = file.tell()
        return list(errors)
