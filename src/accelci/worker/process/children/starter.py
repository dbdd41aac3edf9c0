"""The gang parent's end of the fork server, which it starts only when a first child calls."""

from __future__ import annotations

import os
import socket

from accelci.worker.channel import Channel
from accelci.worker.process import processes
from accelci.worker.protocol import Message
from accelci.worker.site import accelci_link, accelci_pids


class ForkServerStarter:
    """Owns the server's listening socket until the server runs, and then the channel from it."""

    def __init__(self, scratch: str, can_fork_children: bool) -> None:
        """`can_fork_children`: this process has imported torch, and a fork of it can use a device."""
        accelci_pids.use_folder(scratch)
        self._listener = socket.socket(fileno=accelci_link.open_server(scratch, as_client=False).detach())
        self._listener.listen(socket.SOMAXCONN)
        self._can_fork_children = can_fork_children
        self._channel: Channel | None = None

    @property
    def fds(self) -> list[int]:
        """Return the descriptors to wait on before calling `attend`."""
        return [fd for fd in [(self._channel or self._listener).fileno()] if fd >= 0]

    def attend(self, wakeups: processes.Wakeups) -> list[Message]:
        """Start the server, or return what it has said for the supervisor."""
        if self._channel:
            messages = [self._channel.receive()]
            while self._channel.has_unread():
                messages.append(self._channel.receive())
            if messages[0] is None:  # it was killed, so children start cold
                self._channel.close()
            return list(filter(None, messages))
        ours, theirs = os.pipe()

        def serve() -> int:
            wakeups.undo()
            from accelci.worker.process.children import server

            return server.run(self._listener, theirs, self._can_fork_children)

        processes.fork(serve)
        os.close(theirs)
        self._listener.close()
        self._channel = Channel(ours)
        return []

    def close(self) -> None:
        self._listener.close()
        if self._channel:
            self._channel.close()
