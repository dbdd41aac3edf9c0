"""Works out the `Program` of a request: from its command line, or from what `multiprocessing` sends it."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import re
import select
from collections.abc import Container
from pathlib import Path
from typing import Any

from accelci.worker.process import processes
from accelci.worker.process.children.program import Program, Reader
from accelci.worker.process.children.request import Request

_SPAWN = re.compile(r"from multiprocessing\.spawn import spawn_main; spawn_main\(.*pipe_handle=(\d+)\)")
_FORKSERVER = "from multiprocessing.forkserver import main;"
_SPLICE_F_NONBLOCK = 2
_WRITE_SECONDS = 1.0


def search_path(request: Request) -> list[str]:
    """Return sys.path as the program will find it."""
    if request.safe_path:
        return list(request.path)
    first = {"-c": "", "-m": request.cwd}.get(request.mode)
    return [
        str(Path(request.cwd, request.target).resolve().parent) if first is None else first,
        *request.path,
    ]


def program_of(request: Request, fds: list[int], unshared: Container[str]) -> Program:
    """Work out which program a request runs, and what it imports.

    One that cannot be read is marked as unclear, so it starts cold and Python reports the error.
    """
    try:
        return _read_program(request, fds, unshared)
    except (OSError, RuntimeError):  # a path is too long, loops or is forbidden, or the code is too deep
        return Program([], {}, [], is_unclear=True)


def _read_program(request: Request, fds: list[int], unshared: Container[str]) -> Program:
    def absolute(path: list[str]) -> list[str]:
        return [str(Path(request.cwd, entry)) for entry in path]

    program = Program(absolute(search_path(request)), dict(request.env), request.argv)
    reader = Reader(program, unshared)
    spawn = _SPAWN.fullmatch(request.target)
    if spawn and int(spawn[1]) in request.fds:
        data, modules = _read_spawn_data(_peek(fds[request.fds.index(int(spawn[1]))]))
        program.path, program.argv = absolute(data.get("sys_path", [])), data.get("sys_argv", [])
        name = data.get("init_main_from_name", "")
        # multiprocessing does not import a package's __main__ again.
        name = "" if name.endswith("__main__") else name
        reader.read(script=data.get("init_main_from_path", ""), module=name, then=modules)
    elif request.mode == "-c":
        reader.read(code=request.target)
    elif request.mode == "-m":
        reader.read(module=request.target)
    else:
        reader.read(script=str(Path(request.cwd, request.target)))
    if spawn or _FORKSERVER in request.target:  # a pool's tasks come later
        program.may_use_torch |= "libtorch" in processes.read_proc(processes.parent_of(request.pid), "maps")
    return program


def _peek(pipe: int) -> bytes:
    """Return what is in a pipe, and leave it there. The parent writes as soon as it has started the child."""
    readable = select.poll()
    readable.register(pipe, select.POLLIN)
    readable.poll(1000 * _WRITE_SECONDS)
    ours, copy = os.pipe()
    with os.fdopen(ours, "rb") as copied:
        processes.libc.tee(pipe, copy, 2**16, _SPLICE_F_NONBLOCK)
        os.close(copy)
        return copied.read()


class _Anything:
    """Takes the place of every class, function and object in a pickle."""

    def __init__(self, *values: object, **keywords: object) -> None:
        pass

    def __call__(self, *values: object) -> _Anything:
        return self

    __setstate__ = __setitem__ = append = extend = __call__


class _NamingUnpickler(pickle.Unpickler):
    """Lists the modules that a pickle names, and imports none."""

    def __init__(self, stream: io.BytesIO, modules: list[str]) -> None:
        super().__init__(stream)
        self._modules = modules

    def find_class(self, module: str, name: str) -> Any:
        if module not in ("__main__", "__mp_main__", *self._modules):
            self._modules.append(module)
        return _Anything


def _read_spawn_data(sent: bytes) -> tuple[dict[str, Any], list[str]]:
    """Return multiprocessing's preparation data, and the modules that unpickling the process will import."""
    stream, modules, data = io.BytesIO(sent), ["multiprocessing"], {}
    # The pipe may hold only the start, and an odd object may not suit `_Anything`. Keep the modules that were
    # found up to then.
    with contextlib.suppress(Exception):
        data = dict(_NamingUnpickler(stream, modules).load())
        _NamingUnpickler(stream, modules).load()
    return data, modules
