"""Turns a forked process into one rank, as much like a newly started one as it can be."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import stat
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from accelci.worker.channel import Channel, Json
from accelci.worker.process import processes
from accelci.worker.site import accelci_watch

BOOT = str(Path(accelci_watch.__file__).with_name("accelci_boot.py"))


def start(spec: Json, number: int, own: Sequence[int], others: Sequence[int]) -> int:
    output, channel = own
    for fd in others:
        os.close(fd)
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    try:
        os.chdir(spec["cwd"])
    except OSError as error:
        print(f"accelci: cannot work in {spec['cwd']}: {error.strerror}", file=sys.stderr, flush=True)
        return 1
    for name, value in {**spec["env"], **spec["rank_env"][number]}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if spec["role"] == "shell":
        os.close(channel)
        replace_process(spec["argv"], dict(os.environ))
    if spec.get("cold_python"):
        os.set_inheritable(channel, True)
        replace_process([spec["cold_python"], "-u", BOOT, "rank", str(channel)], dict(os.environ))
    accelci_watch.offer_stacks()
    _reseed()
    return _run_task(Channel(channel))


def main(channel: str) -> NoReturn:
    """The entry of a rank that could not be forked warm."""
    gc.enable()
    os._exit(_run_task(Channel(int(channel))))


def replace_process(argv: Sequence[str], env: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), env)
    except OSError as error:
        print(f"accelci: cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _reseed() -> None:
    """Forks start with equal generators. `random` reseeds itself; these do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run_task(channel: Channel) -> int:
    task = channel.receive()
    if task is None:
        return 1
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # it may have cached the zygote's TMPDIR
    package = "tasks" if task["role"] in ("script", "probe") else "pytest_side"
    code: int = importlib.import_module(f"accelci.worker.{package}.{task['role']}").run(task, channel)
    _shut_down()
    return code


def _shut_down() -> None:
    """What a program can observe of the interpreter's exit, without the 0.3 s of unloading torch."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # Frozen objects, which are all of torch's, are not listed.
    for candidate in gc.get_objects():
        if issubclass(type(candidate), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG(os.fstat(candidate.fileno()).st_mode):  # a pipe could block for ever
                    candidate.flush()
    sys.modules.pop("__main__", None)
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    processes.libc.fflush(None)
