"""Standard output that can neither stall nor break a run."""

import contextlib
import os
import queue
import signal
import sys
import threading


class BackgroundStdout:
    """Writes from a thread, since a pager or a paused terminal must not hold up time-outs or a cancel.

    The backlog is bounded by what a job can print: a line per test, and capped output.
    """

    def __init__(self) -> None:
        self._backlog: queue.SimpleQueue[bytes | threading.Event | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._drain, daemon=True)
        self._writer.start()

    def write(self, text: str) -> None:
        self._backlog.put(text.encode(sys.stdout.encoding, errors="replace"))

    def flush(self, timeout: float) -> None:
        """Wait until the backlog is written, or the time has passed."""
        self._backlog.put(written := threading.Event())
        written.wait(timeout)

    def is_behind(self) -> bool:
        return not self._backlog.empty()

    def close(self, timeout: float | None = None) -> None:
        self._backlog.put(None)
        self._writer.join(timeout)

    def _drain(self) -> None:
        signal.pthread_sigmask(
            signal.SIG_BLOCK, signal.valid_signals()
        )  # they are the main thread's business
        with contextlib.suppress(OSError):  # the reader has gone
            for data in iter(self._backlog.get, None):
                if isinstance(data, threading.Event):
                    data.set()
                    continue
                while data:
                    data = data[os.write(sys.stdout.fileno(), data) :]
