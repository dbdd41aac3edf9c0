"""Turns a fork of a template into the process that a request describes, and runs its program."""

from __future__ import annotations

import ctypes
import functools
import io
import os
import resource
import signal
import socket
import sys
import traceback
from typing import Any, NoReturn

from accelci.worker import protocol, uncaught
from accelci.worker.process import becoming, exits, main_program, processes
from accelci.worker.process.children.entry import search_path
from accelci.worker.process.children.request import Request
from accelci.worker.site import accelci_link, accelci_pids, accelci_watch
from accelci.worker.site.accelci_watch import SCRATCH_VARIABLE
from accelci.worker.unpatched import Real

_MEMORY_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA)  # preloaded modules would count against them
_PR_SET_NAME = 15
_PR_SET_MM, _PR_SET_MM_MAP = 35, 14


def run(request: Request, proxy: socket.socket, fds: list[int]) -> NoReturn:
    """Take on the state of the requesting process, and run its program.

    Call with the sys.path that the imports will see. If the program must start cold after all, this exits
    without telling the proxy.
    """
    folder = request.env[SCRATCH_VARIABLE]
    try:
        _become(request, proxy, fds)
    except Exception:
        becoming.give_up(folder, protocol.Crashed, traceback.format_exc())
    raise processes.Unwind(functools.partial(_run_program, request))


def _run_program(request: Request) -> NoReturn:
    try:
        main_program.run(request.mode, request.target, request.argv[1:])
        code = 0
    except BaseException as error:
        code = uncaught.handle_as_python(error)
    exits.exit_process(code)


def _become(request: Request, proxy: socket.socket, fds: list[int]) -> None:
    folder = request.env[SCRATCH_VARIABLE]

    def on_difference(cause: str) -> NoReturn:
        becoming.give_up(folder, protocol.NeedsColdStart, f"starts a process that {cause}")

    try:
        becoming.take_surroundings(request.env, f"/proc/{request.pid}/cwd")
        for limit in range(resource.RLIMIT_RTTIME + 1):
            resource.setrlimit(limit, resource.prlimit(request.pid, limit))
        os.setpgid(0, request.group)
    except (OSError, ValueError):  # the proxy has gone, or has limits or a session that we cannot take
        Real.exit(0)
    if any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in _MEMORY_LIMITS):
        Real.exit(0)
    sys.executable, sys.argv = request.executable, request.argv
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = request.command
    os.umask(request.umask)
    _take_signals(request)
    if file := becoming.shadowing_file():
        becoming.send_to_supervisor(folder, protocol.ForkServerLog, f"it starts cold after all, for {file}")
        Real.exit(0)
    sys.path[:] = search_path(request)
    accelci_link.send(proxy, ("begun", os.getpid()))
    if accelci_link.receive(proxy)[0] is None:
        Real.exit(0)
    proxy.detach()
    processes.keep_only_descriptors(dict(zip(request.fds, fds)))
    _renew_streams(request.is_unbuffered)
    _show_in_proc(request)
    accelci_watch.record_rank_errors()
    becoming.begin(on_difference, is_rank=False)
    accelci_pids.note_worker(os.getpid(), os.getpid())  # it keeps its id across an `exec`


def _take_signals(request: Request) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.valid_signals():
        if (signal.getsignal(number) == signal.SIG_IGN) != (number in request.ignored):
            signal.signal(number, signal.SIG_IGN if number in request.ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked)


def _renew_streams(is_unbuffered: bool) -> None:
    """Set up the standard streams again in place, since loggers hold them."""
    streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr]
    for fd, (stream, name) in enumerate(zip(streams, ("<stdin>", "<stdout>", "<stderr>"))):
        raw = io.FileIO(fd, "wb" if fd else "rb", closefd=False)
        raw.name = name
        buffer = io.BufferedReader(raw) if not fd else raw if is_unbuffered else io.BufferedWriter(raw)
        by_line = fd == 2 and not is_unbuffered
        stream.__init__(buffer, stream.encoding, stream.errors, "\n", by_line, is_unbuffered)


def _show_in_proc(request: Request) -> None:
    """Give /proc the proxy's name, command line and environment. Some kernels refuse."""
    libc: Any = processes.libc
    libc.prctl(_PR_SET_NAME, os.fsencode(processes.read_proc(request.pid, "comm").rstrip("\n")), 0, 0, 0)
    command, env = (
        os.fsencode("".join(f"{word}\0" for word in words))
        for words in (request.command, map("=".join, request.env.items()))
    )
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    start = libc.malloc(len(command + env))
    ctypes.memmove(start, command + env, len(command + env))
    stat = ["", "", "", *processes.read_stat(os.getpid())]
    if len(stat) > 47:
        memory = [*(int(stat[number]) for number in (26, 27, 45, 46, 47)), libc.sbrk(0), int(stat[28])]
        middle = start + len(command)
        # The last two words say that the auxiliary vector and the executable stay as they are.
        layout = (ctypes.c_uint64 * 13)(
            *memory, start, middle, middle, middle + len(env), 0, 0xFFFFFFFF << 32
        )
        libc.prctl(_PR_SET_MM, _PR_SET_MM_MAP, layout, ctypes.sizeof(layout), 0)
