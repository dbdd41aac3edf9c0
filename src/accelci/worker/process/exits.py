"""Ends a forked process as `python` would, and faster where that makes no difference."""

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
from collections.abc import Iterable
from types import ModuleType
from typing import NoReturn

from accelci.worker import runtime
from accelci.worker.process import processes
from accelci.worker.process.preloading.store import PRELOADED, is_installed, is_standard
from accelci.worker.unpatched import Real

_MAIN = ("__main__", "__mp_main__")
_CANNOT_FLUSH = 120  # Python's exit code when it cannot flush its streams
_exit_interpreter = ctypes.pythonapi.Py_Exit
# What the zygote had loaded. It stays empty in a cold rank.
_inherited: set[bytes] = set()
_left_out: set[bytes] = set()


def note_native_libraries(but_of: Iterable[str] = ()) -> None:
    """Call after preloading. The new libraries of the packages `but_of` still get a full exit."""
    folders = [os.fsencode(f"-packages/{package}") for package in but_of]
    _inherited.update(
        path for path in _native_libraries() - _left_out if not any(map(path.__contains__, folders))
    )
    _left_out.update(_native_libraries() - _inherited)


def _native_libraries() -> set[bytes]:
    """List the files whose code is mapped, except the standard library's own extension modules."""
    fd = Real.open("/proc/self/maps", os.O_RDONLY)
    maps = b"".join(iter(lambda: Real.read(fd, 2**20), b""))
    Real.close(fd)
    paths = (line.partition(b" /")[2] for line in maps.splitlines() if b" r-xp " in line)
    return {path for path in paths if path and b"/lib-dynload/" not in path}


def exit_process(code: int) -> NoReturn:
    """Join threads, run `atexit` handlers, flush files and exit.

    Unloading torch takes 0.2 s, so that is left out unless the process has loaded native code of its own,
    whose destructors may crash.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if code >= 0 and _native_libraries() - _inherited:
        runtime.leave_group()
        _exit_interpreter(code)
    _flush_files()
    _drop_projects_modules()
    gc.collect()
    is_flushed = _flush_streams()
    if code < 0:  # an uncaught KeyboardInterrupt
        processes.libc.signal(-code, None)
        processes.send([Real.getpid()], -code)
    Real.exit(code if is_flushed else _CANNOT_FLUSH)


def _drop_projects_modules() -> None:
    """Let the objects that they hold be finalised. Libraries' modules may still be needed for that."""
    for name in sys.modules.keys() - PRELOADED.modules.keys():
        file = vars(module).get("__file__") if type(module := sys.modules.get(name)) is ModuleType else None
        if name in _MAIN or (file and not (is_installed(file) or is_standard(file) or name[:7] == "accelci")):
            del sys.modules[name]


def _flush_files() -> None:
    # Frozen objects, which are all of torch's, are not listed.
    for candidate in gc.get_objects():
        if issubclass(type(candidate), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG(Real.fstat(candidate.fileno()).st_mode):  # a pipe could block for ever
                    candidate.flush()


def _flush_streams() -> bool:
    """Return whether that worked."""
    is_flushed = True
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, ValueError):  # it is None or closed
            continue
        except OSError:
            is_flushed = False
    processes.libc.fflush(None)
    return is_flushed
