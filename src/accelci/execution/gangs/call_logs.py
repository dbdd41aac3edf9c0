"""Reads the call logs that a gang's processes write."""

import fcntl
import os
import shutil
from collections import deque
from pathlib import Path

from accelci.execution.collectives.history import CallHistory
from accelci.execution.debug import log
from accelci.worker.call_records import DAMAGED, Record
from accelci.worker.codec import Decoder, ProtocolError
from accelci.worker.unpatched import Real

_CHUNK = 2**20


def calls_folder(scratch: Path) -> Path:
    """Return the folder for a gang's logs. Unlike its scratch folder, it must outlast the gang."""
    return scratch.with_name(f"{scratch.name}-calls")


class _LogReader:
    """One process's log. It owns the open file, and the records that are too new to pass on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_damaged = self.has_ended = False
        self.held: deque[Record] = deque()
        self._fd = os.open(path, os.O_RDONLY)
        self._decoder = Decoder()
        self._has_content = False

    def read(self) -> None:
        # Its writer holds the lock from before its first line until it exits.
        self.has_ended = self._has_content and _is_unlocked(self._fd)
        while not self.is_damaged and (data := os.read(self._fd, _CHUNK)):
            self._has_content = True
            try:
                self.held.extend(
                    message for message in self._decoder.feed(data) if isinstance(message, Record)
                )
            except ProtocolError as error:
                log.debug("the call log %s is damaged: %s", self.path, error)
                self.is_damaged = True

    def close(self) -> None:
        os.close(self._fd)


def _is_unlocked(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class CallLogs:
    """Feeds one folder's logs into a history. It owns both, and removes the logs of exited processes."""

    def __init__(self, folder: Path) -> None:
        self.history = CallHistory()
        self._folder = folder
        self._readers: dict[str, _LogReader] = {}

    def read(self) -> bool:
        """Take in what has been written. Returns whether there was anything."""
        # Leave newer records for the next call: one may follow from a record that a log gets just after we
        # have read it.
        cutoff = Real.monotonic()
        for name in os.listdir(self._folder) if self._folder.is_dir() else ():  # noqa: PTH208 - after each test
            self._open(name)
        records: list[tuple[float, int, str, Record]] = []
        for name, reader in self._readers.items():
            reader.read()
            at = 0.0
            while reader.held and reader.held[0].at <= cutoff:
                at = max(
                    at, reader.held[0].at
                )  # a log's own order holds, whichever thread read the clock first
                records.append((at, len(records), name, reader.held.popleft()))
        for _, _, name, record in sorted(records):
            self.history.note(name, record)
        ended = [name for name, reader in self._readers.items() if self._is_finished(name, reader)]
        for name in ended:
            self._readers.pop(name).close()
        return bool(records or ended)

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()
        shutil.rmtree(self._folder, ignore_errors=True)  # the job's scratch folder goes in the end

    def _open(self, name: str) -> None:
        plain = name.removesuffix(DAMAGED)
        if plain not in self._readers:
            try:
                self._readers[plain] = _LogReader(self._folder / name)
            except OSError as error:
                log.debug("the call log %s cannot be read: %r", name, error)
                return
        if plain != name:
            self._readers[plain].path, self._readers[plain].is_damaged = self._folder / name, True

    def _is_finished(self, name: str, reader: _LogReader) -> bool:
        if reader.is_damaged:
            self.history.lose(name)
        elif not reader.has_ended or reader.held:
            return False
        self.history.exited(name)
        reader.path.unlink(missing_ok=True)
        return True
