"""Keeps the ranks' output in logs of bounded size, however much they print."""

import contextlib
import os
import struct
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from accelci.execution.diagnosis.crashes import without_machinery
from accelci.files import retry_if_removed
from accelci.results import LOG_HEADING, LOG_MARK, Output, log_heading, log_name

_HEAD_BYTES = 16 * 2**20  # of each log
_TAIL_BYTES = 64 * 2**10
_RUN_BYTES = 512 * 2**20  # of all heads together
_EXCERPT_BYTES = 8 * 2**10  # of each rank, in a result
_RECENT_BYTES = 64 * 2**10  # enough to hold a crash's dump, most of which the excerpt leaves out
_RUN_EXCERPT_BYTES = 32 * 2**20
_RECORD = struct.Struct("II")  # in the backup: a file's number, and the length of the data that follows


class Logs:
    """One job's logs. It owns their names, their titles and the byte limits that they share."""

    def __init__(self, directory: Path, on_error: Callable[[OSError], None]) -> None:
        self.titles: dict[str, str] = {}
        self.directory = directory
        self.bytes_left = _RUN_BYTES
        self.excerpt_bytes_left = _RUN_EXCERPT_BYTES
        self.files = _LogFiles()
        self._on_error = on_error
        self._gangs: Counter[str] = Counter()

    def for_gang(self, suite: str, size: int, title: str) -> list["RankLog"]:
        """Start a log for each rank, under the next gang number whose names are all free."""
        while True:
            self._gangs[suite] += 1
            names = [log_name(suite, self._gangs[suite], rank) for rank in range(size)]
            if not any(os.path.lexists(self.directory / name) for name in names):
                break
        self.titles |= {name: f"{title}, rank {rank}" for rank, name in enumerate(names)}
        return [RankLog(self, name, rank, self._gangs[suite]) for rank, name in enumerate(names)]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Pass an error of the disk to the job."""
        try:
            yield
        except OSError as error:
            self._on_error(error)


class RankLog:
    """One rank's log, which keeps the start and the end of its output. It owns the current test's excerpt."""

    def __init__(self, logs: Logs, name: str, rank: int, gang: int) -> None:
        self.gang = gang
        self.echo: Callable[[bytes], None] | None = None
        self._logs = logs
        self._name = name
        self._rank = rank
        self._test, self._turn = "", 0
        self._file = logs.files.add(logs.directory / name)
        self._written = self._beyond_head = 0
        self._heading = self._tail = self._recent = b""
        with logs.writing():
            self._file.create()
        self._append(LOG_MARK + f"{logs.titles[name]}\n".encode(errors="replace"))

    def begin(self, test: str) -> None:
        """Start a new excerpt. The test gets a heading in the log if it prints anything."""
        self._test, self._turn = test, self._turn + 1 if test == self._test else 1
        self._heading = f"\n{LOG_HEADING}{log_heading(test, self._turn)}\n".encode(errors="replace")
        self._recent = b""

    def write(self, data: bytes) -> None:
        self._recent = (self._recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        data, self._heading = self._heading + data, b""
        if self._written < _HEAD_BYTES and self._logs.bytes_left > 0:
            self._written += len(data)
            self._logs.bytes_left -= len(data)
            self._append(data)
            if self.echo:
                self.echo(data)
        else:
            self._beyond_head += len(data)
            self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def excerpt(self) -> Output | None:
        """Return the end of what the current test printed."""
        recent = without_machinery(self._recent.decode(errors="replace")).encode()
        kept = recent[-_EXCERPT_BYTES if self._logs.excerpt_bytes_left > 0 else -256 :]
        self._logs.excerpt_bytes_left -= len(kept)
        return Output(rank=self._rank, text=kept.decode(errors="replace"), log=self._name) if kept else None

    def close(self) -> None:
        """Write the log's end, and put back the logs that a test has removed."""
        if lost := self._beyond_head - len(self._tail):
            self._append(f"\n[accelci left out {lost:,} bytes here]\n".encode())
        if self._tail:
            self._append(self._tail)
        # Restore only now: a file that appears in the middle of a test's `rm -r` would fail that test.
        with self._logs.writing():
            if not self._file.is_in_place():
                self._logs.files.restore()

    def _append(self, data: bytes) -> None:
        with self._logs.writing():
            self._logs.files.append(self._file, data)


class _LogFile:
    """One log on disk. It remembers what it wrote, so that it never writes to a file that took its place."""

    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.number = number
        self._inode: int | None = None
        self._size = 0

    def create(self) -> None:
        def attempt() -> int:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("xb") as file:
                return os.fstat(file.fileno()).st_ino

        self._inode, self._size = retry_if_removed(attempt), 0

    def is_in_place(self) -> bool:
        try:
            status = self.path.lstat()
        except FileNotFoundError:
            return False
        return (status.st_ino, status.st_size) == (self._inode, self._size)

    def append(self, data: bytes) -> None:
        if self.is_in_place():
            with contextlib.suppress(FileNotFoundError), self.path.open("r+b") as file:
                file.seek(self._size)
                self._size += file.write(data)


class _LogFiles:
    """A job's log files. It owns a backup in a nameless file, since a test may remove their folder."""

    def __init__(self) -> None:
        self._files: list[_LogFile] = []
        self._backup: IO[bytes] | None = None

    def add(self, path: Path) -> _LogFile:
        self._files.append(_LogFile(path, len(self._files)))
        return self._files[-1]

    def append(self, file: _LogFile, data: bytes) -> None:
        file.append(data)
        if self._backup is None:
            self._backup = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed with this object
            weakref.finalize(self, self._backup.close)
        with open(self._backup.fileno(), "ab", closefd=False) as backup:
            backup.write(_RECORD.pack(file.number, len(data)) + data)

    def restore(self) -> None:
        """Write again each file that is missing."""
        missing = {file.number: file for file in self._files if not os.path.lexists(file.path)}
        if not missing or self._backup is None:
            return
        for file in missing.values():
            file.create()
        with open(self._backup.fileno(), "rb", closefd=False) as backup:
            backup.seek(0)
            while len(record := backup.read(_RECORD.size)) == _RECORD.size:
                number, length = _RECORD.unpack(record)
                data = backup.read(length)
                if number in missing:
                    missing[number].append(data)
