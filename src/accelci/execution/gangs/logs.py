"""Ranks' output, kept within bounds however much they print."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from accelci.results import Output

_HEAD_BYTES = 16 * 2**20  # of each log
_TAIL_BYTES = 64 * 2**10
_RUN_BYTES = 512 * 2**20  # of all heads together
_EXCERPT_BYTES = 8 * 2**10  # of each rank, in a result
_RUN_EXCERPT_BYTES = 32 * 2**20


class Logs:
    def __init__(self, directory: Path, on_error: Callable[[OSError], None]) -> None:
        self.titles: dict[str, str] = {}
        self.directory = directory
        self.bytes_left = _RUN_BYTES
        self.excerpt_bytes_left = _RUN_EXCERPT_BYTES
        self._on_error = on_error
        self._gangs: Counter[str] = Counter()

    def for_gang(self, suite: str, size: int, title: str) -> list["RankLog"]:
        self._gangs[suite] += 1
        names = [f"logs/{suite}/{self._gangs[suite]}-rank{rank}.log" for rank in range(size)]
        self.titles |= {name: f"{title}, rank {rank}" for rank, name in enumerate(names)}
        return [RankLog(self, name, rank) for rank, name in enumerate(names)]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._on_error(error)


class RankLog:
    def __init__(self, logs: Logs, name: str, rank: int) -> None:
        self.echo: Callable[[bytes], None] | None = None
        self._logs = logs
        self._name = name
        self._rank = rank
        self._path = logs.directory / name
        self._written = self._beyond_head = 0
        self._heading = self._tail = self._recent = b""
        with logs.writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(b"")

    def begin(self, test: str) -> None:
        self._heading = f"\n=== {test}\n".encode()
        self._recent = b""

    def write(self, data: bytes) -> None:
        self._recent = (self._recent + data[-_EXCERPT_BYTES:])[-_EXCERPT_BYTES:]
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
        """The end of what the current test printed."""
        kept = self._recent if self._logs.excerpt_bytes_left > 0 else self._recent[-256:]
        self._logs.excerpt_bytes_left -= len(kept)
        return Output(rank=self._rank, text=kept.decode(errors="replace"), log=self._name) if kept else None

    def close(self) -> None:
        if lost := self._beyond_head - len(self._tail):
            self._append(f"\n[accelci left out {lost:,} bytes here]\n".encode())
        if self._tail:
            self._append(self._tail)

    def _append(self, data: bytes) -> None:
        with self._logs.writing(), self._path.open("ab") as file:
            file.write(data)
