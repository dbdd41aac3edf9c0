"""Gives each lease compile caches that no other is using, since tests purge and overwrite their entries.

A lease takes the lowest free slot of each cache, so a later gang or run finds it warm. Slot 0 is the cache
itself. A slot belongs to whoever has bound its abstract socket, which the kernel frees with the process.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import pwd
import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from accelci.backends.model import Environment
from accelci.worker.site.accelci_hooks import OWN_EXTENSIONS_VARIABLE, USUAL_EXTENSIONS_VARIABLE

CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "TORCH_EXTENSIONS_DIR")


class _Slot(NamedTuple):
    """One slot that this process holds, through the socket `fd`."""

    number: int
    fd: int


# The slots that are held, by cache and by the socket that reserves the lease's ports. That socket is open for
# as long as the lease lasts.
_held: dict[tuple[socket.socket, str], _Slot] = {}


def take_slot(guard: socket.socket, cache: str) -> int:
    """Return the slot of `cache` for the lease whose ports `guard` reserves. Frees those of ended leases."""
    for ended in [key for key in _held if key[0].fileno() < 0]:
        os.close(_held.pop(ended).fd)
    if (guard, cache) not in _held:
        _held[guard, cache] = _bind_lowest(hashlib.sha256(os.fsencode(cache)).hexdigest()[:32])
    return _held[guard, cache].number


def _bind_lowest(name: str) -> _Slot:
    with socket.socket(socket.AF_UNIX) as claim:
        numbers = itertools.count()
        while True:
            number = next(numbers)
            try:
                claim.bind(f"\0accelci-cache-{name}-{number}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return _Slot(number, claim.detach())


def cache_variables(env: Environment, slot_of: Callable[[str], int]) -> dict[str, str]:
    """Return the variables that lead inductor, triton and C++ extensions to their slots."""

    def folders(variable: str, default: str) -> tuple[str, str]:
        usual = os.path.normpath(env.get(variable) or default)
        if not (slot := slot_of(usual)):
            return usual, usual
        # A slot goes beside a default cache, which a test may remove whole. It goes inside a cache that the
        # user chose, which may be a mount.
        return usual, f"{usual}-accelci-{slot}" if usual == default else f"{usual}/accelci-{slot}"

    home = env.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 - never raises
    temporary = _first(env, "TMPDIR", "TEMP", "TMP") or "/tmp"
    # If TRITON_CACHE_DIR is unset, leave it for inductor to set. triton on its own then uses TRITON_HOME.
    triton = "TRITON_CACHE_DIR" if env.get("TRITON_CACHE_DIR") else "TRITON_HOME"
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": f"{temporary}/torchinductor_{_user_name(env)}",
        triton: f"{home}/.triton",
        "TORCH_EXTENSIONS_DIR": f"{env.get('XDG_CACHE_HOME') or f'{home}/.cache'}/torch_extensions",
    }
    caches = {name: folders(name, os.path.normpath(default)) for name, default in defaults.items()}
    variables = {name: own for name, (usual, own) in caches.items() if own != usual}
    if "TORCH_EXTENSIONS_DIR" not in env:  # with it, torch would mix the builds for all Python versions
        variables.pop("TORCH_EXTENSIONS_DIR", None)
    usual, own = caches["TORCH_EXTENSIONS_DIR"]
    return variables | {USUAL_EXTENSIONS_VARIABLE: usual, OWN_EXTENSIONS_VARIABLE: own}


def _first(env: Environment, *names: str) -> str:
    return next(filter(None, map(env.get, names)), "")


def _user_name(env: Environment) -> str:
    """Return the user name that inductor would find in this environment."""
    name = _first(env, "LOGNAME", "USER", "LNAME", "USERNAME")
    with contextlib.suppress(KeyError):  # the user has no account
        name = name or pwd.getpwuid(os.getuid()).pw_name
    return re.sub(r'[\\/:*?"<>|]', "_", name or f"uid_{os.getuid()}")
