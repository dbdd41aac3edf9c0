"""Runs a file or module as `python` would."""

from __future__ import annotations

import faulthandler
import functools
import os
import runpy
from pathlib import Path
from typing import Any

from accelci.worker import uncaught
from accelci.worker.channel import Channel
from accelci.worker.failure_kinds import FailureKind
from accelci.worker.process import main_program
from accelci.worker.process.becoming import after_import
from accelci.worker.protocol import Error, Raised, RunScript
from accelci.worker.registry import AGENT_STORE_VARIABLE
from accelci.worker.started_devices import Devices, late_error
from accelci.worker.unpatched import Real


class _NotFound(Exception):
    """There is no such script or module."""


def run(task: RunScript, channel: Channel) -> int:
    faulthandler.enable()
    devices = Devices(task.stack) if task.stack else None
    if os.environ.get(AGENT_STORE_VARIABLE) == "True":
        after_import(
            "torch.distributed.rendezvous", functools.partial(_keep_port, int(os.environ["MASTER_PORT"]))
        )
    try:
        _run_as_main(task.argv)
    except _NotFound as error:
        channel.send(Raised(Error(FailureKind.NOT_STARTED, Real.monotonic(), str(error))))
        return 1
    except BaseException as error:
        if code := uncaught.exit_code_of(error, channel):
            return code
    try:
        if devices and devices.any_started:
            devices.synchronise()
    except Exception as error:
        channel.send(Raised(late_error(error, "the script had ended")))
        return 1
    return 0


def _keep_port(ours: int, rendezvous: Any) -> None:
    """Connect the ranks to our store, whichever address the script names.

    Under torchrun too, a port that a script names must be the agent's.
    """
    create = rendezvous._create_c10d_store

    def create_store(hostname: str, port: int, *values: Any, **keywords: Any) -> Any:
        address = ("127.0.0.1", ours) if os.environ.get(AGENT_STORE_VARIABLE) == "True" else (hostname, port)
        return create(*address, *values, **keywords)

    rendezvous._create_c10d_store = create_store


def _run_as_main(argv: list[str]) -> None:
    if argv[0] != "-m":
        if not Path(argv[0]).is_file():
            raise _NotFound(f"there is no script {Path(argv[0]).absolute()}")
        main_program.run("", argv[0], argv[1:])
        return
    try:
        main_program.run("-m", argv[1], argv[2:])
    except SystemExit as request:
        if isinstance(request.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise _NotFound(str(request.__context__)) from None
        raise
