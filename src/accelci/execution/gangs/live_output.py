"""Shows a gang's output as labelled lines: all of it under `-s`, and otherwise its end before a prompt."""

from collections.abc import Callable, Iterable

from accelci.events import RanksPrinted
from accelci.execution.gangs.console import Console
from accelci.github import commands
from accelci.report.text import printable

_LINE_BYTES = 2**16  # a longer line is shown in parts
_JOB_BYTES = 256 * 2**20  # of streamed lines, which wait in memory for a slow terminal
_UNSEEN_BYTES = 8 * 2**10
_UNSEEN_LINES = 20
_LABEL_LENGTH = 60


class LiveOutput:
    """Follows what a gang's ranks print. It owns the part of that which the user has not seen."""

    def __init__(self, size: int, drain: Callable[[], None]) -> None:
        """`drain` passes to `write` all that the ranks have printed so far."""
        self._drain = drain
        self._unseen = [b""] * size
        self._console: Console | None = None
        self._title = ""

    def show_on(self, console: Console, title: str) -> None:
        if console.streams_output or console.has_terminal:
            self._console = console
        self._title = title

    def begin(self, title: str) -> None:
        """Attribute what follows to this test."""
        self.flush()
        self._title = title
        self._unseen = [b""] * len(self._unseen)

    def label(self, rank: int | None, in_full: bool = False) -> str:
        """Name the running test, or else the suite, and the rank."""
        name = printable(self._title).replace("\n", " ")
        if not in_full:
            name, bracket, parameters = name.partition("[")
            name = name.rpartition("::")[2] + bracket + parameters
            name = name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 3]}..."
        return name if rank is None else f"{name} rank {rank}"

    def write(self, rank: int, data: bytes) -> None:
        if not self._console:
            return
        data = self._unseen[rank] + data
        if not self._console.streams_output:
            self._unseen[rank] = data[-_UNSEEN_BYTES:]
            return
        *lines, rest = data.split(b"\n")
        if len(rest) > _LINE_BYTES:
            lines, rest = [*lines, rest], b""
        self._unseen[rank] = rest
        self._stream(rank, lines)

    def flush(self) -> None:
        """Stream all that has been printed, even without a line's end."""
        if self._console and self._console.streams_output:
            self._drain()
            for rank, rest in enumerate(self._unseen):
                self._stream(rank, [rest] if rest else [])
                self._unseen[rank] = b""

    def take_unseen(self, rank: int | None) -> str:
        """Return the last lines of a rank that has stopped. Self-started ranks share one output."""
        self._drain()
        index = rank if rank is not None and 0 <= rank < len(self._unseen) else 0
        lines = self._unseen[index].split(b"\n")
        self._unseen[index] = b""
        return self._labelled(index, list(filter(None, lines))[-_UNSEEN_LINES:])

    def _stream(self, rank: int, lines: list[bytes]) -> None:
        console = self._console
        if console and lines and console.streamed_bytes < _JOB_BYTES:
            text = self._labelled(rank, lines)
            console.streamed_bytes += len(text)
            if console.streamed_bytes >= _JOB_BYTES:
                text += (
                    f"accelci has streamed {_JOB_BYTES >> 20} MiB. Further output goes only to the logs.\n"
                )
            console.emit(RanksPrinted(text))

    def _labelled(self, rank: int, lines: Iterable[bytes]) -> str:
        label = self.label(rank if len(self._unseen) > 1 else None)
        # Of a progress bar, keep the state that a terminal would be left with.
        last = (line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace") for line in lines)
        return commands.disarm("".join(f"[{label}] {printable(line)}\n" for line in last))
