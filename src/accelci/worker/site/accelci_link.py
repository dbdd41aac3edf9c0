"""Messages with descriptors, between a gang's fork server, its templates and their clients.

Every Python child of a test sends one as it starts, so this imports nothing that takes time.
"""

from __future__ import annotations

import _socket
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

MAX_FDS = 250  # in one message
_SERVER = "fork-server"
_FORMAT = 4  # the server may run another version of Python


def _number(value: int, size: int) -> bytes:
    return value.to_bytes(size, sys.byteorder)


def send(link: _socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    data = marshal.dumps(message, _FORMAT)  # type: ignore[arg-type]
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(_number(fd, 4) for fd in fds))]
    link.sendmsg([_number(len(data), 8)], rights if fds else [], _socket.MSG_NOSIGNAL)
    link.sendall(data, _socket.MSG_NOSIGNAL)


def receive(link: _socket.socket) -> tuple[Any, list[int]]:
    """Return the next message and its descriptors. The message is None once the other end has gone."""
    try:
        header, rights, _, _ = link.recvmsg(8, _socket.CMSG_SPACE(4 * (MAX_FDS + 2)))
        fds = [fd for _, _, numbers in rights for fd in memoryview(numbers).cast("i")]
        size, data = int.from_bytes(header, sys.byteorder), b""
        while len(data) < size and (part := link.recv(size - len(data))):
            data += part
    except OSError:
        return None, []
    return (marshal.loads(data) if size and len(data) == size else None), fds


def open_server(folder: str, as_client: bool, name: str = _SERVER) -> _socket.socket:
    """Connect to a server of the gang with this scratch folder, or make its listening socket."""
    link = _socket.socket(_socket.AF_UNIX)
    fd = posix.open(folder, posix.O_PATH | posix.O_CLOEXEC)  # a socket's path must be short
    try:
        (link.connect if as_client else link.bind)(f"/proc/self/fd/{fd}/{name}")
    except OSError:
        link.close()
        raise
    finally:
        posix.close(fd)
    return link
