"""Ends a rank as `python` would, and faster where that makes no difference."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import stat
import sys
import threading
from typing import NoReturn

from accelci.worker import runtime
from accelci.worker.process import processes
from accelci.worker.unpatched import Real

_exit_interpreter = ctypes.pythonapi.Py_Exit
# What the zygote had loaded. It stays empty in a cold rank.
_inherited: set[bytes] = set()


def note_native_libraries() -> None:
    """Call in the zygote, after its imports."""
    _inherited.update(_native_libraries())


def _native_libraries() -> set[bytes]:
    """List the files whose code is mapped, except the standard library's own extension modules."""
    fd = Real.open("/proc/self/maps", os.O_RDONLY)
    maps = b"".join(iter(lambda: Real.read(fd, 2**20), b""))
    Real.close(fd)
    paths = (line.partition(b" /")[2] for line in maps.splitlines() if b" r-xp " in line)
    return {path for path in paths if path and b"/lib-dynload/" not in path}


def exit_process(code: int) -> NoReturn:
    """Join threads, run `atexit` handlers, flush files and exit.

    Unloading torch takes 0.2 s, so that is left out unless the rank has loaded native code of its own,
    whose destructors may crash.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if _native_libraries() - _inherited:
        runtime.leave_group()
        _exit_interpreter(code)
    _flush_files()
    Real.exit(code)


def _flush_files() -> None:
    # Frozen objects, which are all of torch's, are not listed.
    for candidate in gc.get_objects():
        if issubclass(type(candidate), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG(Real.fstat(candidate.fileno()).st_mode):  # a pipe could block for ever
                    candidate.flush()
    sys.modules.pop("__main__", None)
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    processes.libc.fflush(None)
