"""Turns a forked process into one rank, as much like a newly started one as it can be."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from accelci.worker import protocol, uncaught
from accelci.worker.channel import Channel
from accelci.worker.failure_kinds import FailureKind
from accelci.worker.process import early_variables, exits, shadowing
from accelci.worker.process.processes import replace_process
from accelci.worker.site import BOOT, accelci_hooks, accelci_watch
from accelci.worker.unpatched import Real

# Each has `run(task, channel, path_watch)`. They are imported late, since most ranks need only one.
_TASK_MODULES: dict[type, str] = {
    protocol.RunScript: "tasks.script",
    protocol.Probe: "tasks.probe",
    protocol.RunPytest: "pytest_side.driver",
    protocol.WriteReports: "pytest_side.replay",
}


def start(spec: protocol.StartGang, number: int, own: Sequence[int], others: Sequence[int]) -> int:
    """Become rank `number`. `own` are its output pipe and its socket."""
    output, socket = own
    for fd in others:
        os.close(fd)
    os.setsid()
    # A shell ignores it for `&`, and we stop ranks by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    channel = Channel(socket)
    try:
        os.chdir(spec.cwd)
    except OSError as error:
        message = f"cannot work in {spec.cwd}: {error.strerror}"
        channel.send(protocol.Raised(protocol.Error(FailureKind.NOT_STARTED, Real.monotonic(), message)))
        return 1
    for name, value in {**spec.env, **spec.rank_env[number]}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if spec.command:
        replace_process(spec.command, dict(os.environ))
    first_path = str(Path(spec.script).resolve().parent if spec.script else Path.cwd())
    _put_first_on_path(first_path)
    if spec.cold or shadowing.find_shadow([first_path]):
        os.set_inheritable(socket, True)
        replace_process([spec.python, "-u", BOOT, "rank", str(socket), first_path], dict(os.environ))
    accelci_hooks.install(spec.scratch)
    accelci_watch.offer_stacks()
    _reseed()
    return _run_task(channel)


def main(socket: str, first_path: str) -> NoReturn:
    """The entry of a rank that starts cold."""
    gc.enable()
    _put_first_on_path(first_path)
    _run_task(Channel(int(socket)))


def _put_first_on_path(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", False):  # PYTHONSAFEPATH
        sys.path[0] = folder


def _reseed() -> None:
    """Forks start with equal generators. `random` reseeds itself; these do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run_task(channel: Channel) -> NoReturn:
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # it may have cached the zygote's TMPDIR
    path_watch = shadowing.PathWatch(channel)
    path_watch.install()
    try:
        exits.exit_process(_exit_code_of_task(channel, path_watch))
    except Exception as error:
        uncaught.report_crash(error, channel)
    Real.exit(1)


def _exit_code_of_task(channel: Channel, path_watch: shadowing.PathWatch) -> int:
    try:
        if (task := channel.receive()) is None:
            return 1
        module = importlib.import_module(f"accelci.worker.{_TASK_MODULES[type(task)]}")
        early_variables.watch(channel)
        code: int = module.run(task, channel, path_watch)
    except BaseException as error:
        if uncaught.is_ours(error):
            raise
        return uncaught.exit_code_of(error, channel)
    return code
