"""The supervisor's ends of a worker's socket and of its output."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import cast

from accelci.execution.debug import log
from accelci.worker.codec import Decoder, Encoder, ProtocolError
from accelci.worker.protocol import Message

_CHUNK = 2**16


class Connection(asyncio.Protocol):
    """A socket pair that carries messages. It owns both ends until the far one is handed over."""

    def __init__(self, name: str, deliver: Callable[[Message | ProtocolError | None], None]) -> None:
        """`deliver` gets each message, at most one error, and None when the far end has closed."""
        self.is_closed = False
        self._name = name
        self._deliver = deliver
        self._socket, self._far_end = socket.socketpair()
        self._transport: asyncio.Transport | None = None
        self._encoder = Encoder(exact=True)
        self._decoder: Decoder | None = Decoder()
        self._has_hung_up = False

    @property
    def far_end(self) -> int:
        return self._far_end.fileno()

    async def open(self) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=self._socket)

    def close_far_end(self) -> None:
        self._far_end.close()

    def send(self, message: Message) -> None:
        """Send unless the far end has gone, which its exit will tell."""
        if self._transport and not self._transport.is_closing() and not self._has_hung_up:
            log.debug("to %s: %r", self._name, message)
            self._transport.write(self._encoder.encode(message))

    def hang_up(self) -> None:
        """Say that nothing more will be sent, and go on reading."""
        self._has_hung_up = True
        if self._transport and not self._transport.is_closing():
            self._transport.write_eof()

    def stop_reading(self) -> None:
        """Close once what has arrived is delivered."""
        with contextlib.suppress(OSError):  # it has closed already
            self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        """Close at once, and deliver nothing more."""
        self.is_closed = True
        self._far_end.close()
        if self._transport:
            self._transport.abort()
        else:
            self._socket.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._decoder.feed(data) if self._decoder else ():
                log.debug("from %s: %r", self._name, message)
                self._deliver(message)
        except ProtocolError as error:
            log.debug("from %s: %s", self._name, error)
            self._decoder = None
            self._deliver(error)

    def eof_received(self) -> None:
        if self._transport:
            self._transport.abort()  # closing would wait to send what nobody will read

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.is_closed:
            log.debug("%s has closed%s", self._name, f": {exc!r}" if exc else "")
            self.is_closed = True
            self._deliver(None)


class OutputPipe:
    """A pipe for one rank's output. Unlike a stream, it can be drained at the end of a test."""

    def __init__(self, consume: Callable[[bytes], None]) -> None:
        self._fd, self.far_end = os.pipe()
        self._consume = consume
        os.set_blocking(self._fd, False)
        asyncio.get_running_loop().add_reader(self._fd, self.drain, 1)

    def close_far_end(self) -> None:
        if self.far_end >= 0:
            os.close(self.far_end)
            self.far_end = -1

    def drain(self, chunks: int = 32) -> None:
        """Read what is there, within a bound, since a rank may never stop printing."""
        while self._fd >= 0 and chunks:
            chunks -= 1
            try:
                data = os.read(self._fd, _CHUNK)
            except BlockingIOError:
                return
            if data:
                self._consume(data)
            else:
                self._stop()

    def close(self) -> None:
        self.close_far_end()
        self.drain()
        self._stop()

    def _stop(self) -> None:
        if self._fd >= 0:
            asyncio.get_running_loop().remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1


async def first_message(source: socket.socket) -> object:
    """Read one message, or the error in its place, and leave the socket free to pass descriptors."""
    source.setblocking(False)
    decoder = Decoder()
    try:
        while data := await asyncio.get_running_loop().sock_recv(source, 2**16):
            for message in decoder.feed(data):
                return message
    except ProtocolError as error:
        return error
    return None
