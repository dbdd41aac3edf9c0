"""Turns a forked process into one rank, as much like a newly started one as it can be."""

from __future__ import annotations

import functools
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
from accelci.worker.process import becoming, exits, main_program
from accelci.worker.process.preloading.inputs import Surroundings, first_difference
from accelci.worker.process.preloading.store import PRELOADED
from accelci.worker.process.processes import Unwind, replace_process
from accelci.worker.site import BOOT
from accelci.worker.unpatched import Real
from accelci.worker.variables import current_variables

# Each has `run(task, channel)`. They are imported late, since most ranks need only one.
_TASK_MODULES: dict[type, str] = {
    protocol.RunScript: "tasks.script",
    protocol.Probe: "tasks.probe",
    protocol.RunPytest: "pytest_side.driver",
    protocol.WriteReports: "pytest_side.replay",
}


def start(spec: protocol.StartGang, number: int, own: Sequence[int], others: Sequence[int]) -> int:
    """Turn this process into rank `number`. `own` are its output pipe and its socket."""
    output, socket = own
    for fd in others:
        os.close(fd)
    os.setpgid(0, 0)  # in the session of the templates, so that warm children can join the group
    # A shell ignores SIGINT for `&`, but we stop ranks with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    channel = Channel(socket)
    changed = {**current_variables(), **spec.env, **spec.rank_env[number]}
    env = {name: value for name, value in changed.items() if value is not None}
    try:
        becoming.take_surroundings(env, spec.cwd)
    except OSError as error:
        message = f"cannot work in {spec.cwd}: {error.strerror}"
        channel.send(protocol.Raised(protocol.Error(FailureKind.NOT_STARTED, Real.monotonic(), message)))
        return 1
    if spec.command:
        replace_process(spec.command, env)
    first_path = str(Path(spec.script).resolve().parent if spec.script else Path.cwd())
    _put_first_on_path(first_path)
    differs = first_difference(PRELOADED.accesses, Surroundings(env, spec.cwd, []))
    if spec.cold or differs or becoming.shadowing_file():
        os.set_inheritable(socket, True)
        replace_process([spec.python, "-u", BOOT, "rank", str(socket), first_path], env)
    becoming.begin(functools.partial(_ask_for_cold_start, channel, spec.scratch), is_rank=True)
    raise Unwind(functools.partial(_run_task, channel))


def _ask_for_cold_start(channel: Channel, scratch: str, cause: str) -> NoReturn:
    if not channel.is_open:  # in a fork that a test has made
        becoming.give_up(scratch, protocol.NeedsColdStart, cause)
    channel.send(protocol.NeedsColdStart(cause))
    Real.exit(1)


def main(socket: str, first_path: str) -> NoReturn:
    """The entry of a rank that starts cold."""
    gc.enable()
    main_program.new_main_module()
    _put_first_on_path(first_path)
    _run_task(Channel(int(socket)))


def _put_first_on_path(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", False):  # PYTHONSAFEPATH
        sys.path[0] = folder


def _run_task(channel: Channel) -> NoReturn:
    try:
        exits.exit_process(_exit_code_of_task(channel))
    except Exception as error:
        uncaught.report_crash(error, channel)
    Real.exit(1)


def _exit_code_of_task(channel: Channel) -> int:
    try:
        if (task := channel.receive()) is None:
            return 1
        module = importlib.import_module(f"accelci.worker.{_TASK_MODULES[type(task)]}")
        code: int = module.run(task, channel)
    except BaseException as error:
        if uncaught.is_ours(error):
            raise
        return uncaught.exit_code_of(error, channel)
    return code
