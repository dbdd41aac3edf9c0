"""A worker's end of its socket to the supervisor."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from typing import TypeVar

from accelci.worker.codec import Decoder, Encoder, ProtocolError
from accelci.worker.protocol import Message
from accelci.worker.unpatched import Real

M = TypeVar("M", bound=Message)


class Channel:
    """Sends and receives messages, blocking. It owns the descriptor, and calls nothing that tests can patch.

    It is closed to forks of the process that opened it, which would take the answers meant for their parent.
    """

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, True)
        os.set_inheritable(fd, False)
        self._fd = fd
        self._pid = Real.getpid()
        self._encoder = Encoder(exact=False)
        self._decoder = Decoder()
        self._unread: deque[Message] = deque()

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        if self._fd >= 0:
            Real.close(self._fd)
            self._fd = -1

    @property
    def is_open(self) -> bool:
        return self._fd >= 0 and Real.getpid() == self._pid

    def send(self, message: Message) -> None:
        data = memoryview(self._encoder.encode(message) if self.is_open else b"")
        with contextlib.suppress(
            ConnectionError
        ):  # the supervisor is gone, and the gang's parent acts on that
            while data:
                data = data[Real.write(self._fd, data) :]

    def has_unread(self) -> bool:
        return bool(self._unread)

    def receive(self) -> Message | None:
        """Return the next message, or None once the supervisor has hung up."""
        if not self.is_open:
            return None
        while not self._unread:
            try:
                data = Real.read(self._fd, 2**16)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread.extend(self._decoder.feed(data))
        return self._unread.popleft()

    def expect(self, kind: type[M]) -> M | None:
        """Receive a message that must be of this type."""
        message = self.receive()
        if message is None or isinstance(message, kind):
            return message
        raise ProtocolError(f"expected {kind.__name__}, got {message!r}")
