"""Private TCP ports for a lease.

A block belongs to whoever has its first port bound. That holds per network namespace, as port conflicts do.
Blocks lie below the kernel's range of ephemeral ports.
"""

import contextlib
import random
import socket
from typing import NamedTuple

from accelci.errors import InfrastructureError

_BLOCK_SIZE = 50
_BLOCK_STARTS = range(17000, 29400, _BLOCK_SIZE)


class PortBlock(NamedTuple):
    """One lease's ports. It owns `guard`, the bound socket that reserves them."""

    guard: socket.socket
    master: int
    collective: range


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    try:
        bound.bind(("127.0.0.1", port))
    except OSError:
        bound.close()
        raise
    return bound


def reserve_ports() -> PortBlock:
    # Its own generator, because under plain pytest the tests may have seeded the shared one.
    for start in random.Random().sample(_BLOCK_STARTS, len(_BLOCK_STARTS)):
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            guard = on_failure.enter_context(_bind(start))
            for port in range(start + 1, start + _BLOCK_SIZE):
                _bind(port).close()
            on_failure.pop_all()
            return PortBlock(guard, start + 1, range(start + 2, start + _BLOCK_SIZE))
    raise InfrastructureError(
        f"No {_BLOCK_SIZE} adjacent ports are free between {_BLOCK_STARTS.start} and {_BLOCK_STARTS.stop}.",
        "Check that the loopback interface is up, and see what holds them with `ss -tan`.",
    )
