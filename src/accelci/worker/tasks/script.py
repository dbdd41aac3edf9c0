"""Runs a file or module as `python` would."""

from __future__ import annotations

import builtins
import faulthandler
import functools
import os
import runpy
import sys
import types
from pathlib import Path
from typing import Any

from accelci.worker import uncaught
from accelci.worker.channel import Channel
from accelci.worker.failure_kinds import FailureKind
from accelci.worker.process.shadowing import PathWatch
from accelci.worker.protocol import Error, Raised, RunScript
from accelci.worker.registry import AGENT_STORE_VARIABLE
from accelci.worker.site.accelci_hooks import after_import
from accelci.worker.unpatched import Real


class _NotFound(Exception):
    """There is no such script or module."""


def run(task: RunScript, channel: Channel, path_watch: PathWatch) -> int:
    faulthandler.enable()
    sys.modules.pop("pytest", None)  # libraries take its presence to mean that it is running
    if os.environ.get(AGENT_STORE_VARIABLE) == "True":
        after_import(
            "torch.distributed.rendezvous", functools.partial(_keep_port, int(os.environ["MASTER_PORT"]))
        )
    try:
        try:
            _run_as_main(task.argv)
        finally:
            path_watch.check()
    except _NotFound as error:
        channel.send(Raised(Error(FailureKind.NOT_STARTED, Real.monotonic(), str(error))))
        return 1
    except BaseException as error:
        return uncaught.exit_code_of(error, channel)
    return 0


def _keep_port(ours: int, rendezvous: Any) -> None:
    """Lead the ranks to our store. Under torchrun, a port that a script names must be the agent's."""
    create = rendezvous._create_c10d_store

    def create_store(hostname: str, port: int, *values: Any, **keywords: Any) -> Any:
        address = ("127.0.0.1", ours) if os.environ.get(AGENT_STORE_VARIABLE) == "True" else (hostname, port)
        return create(*address, *values, **keywords)

    rendezvous._create_c10d_store = create_store


def _run_as_main(argv: list[str]) -> None:
    # runpy's public functions would put our own __main__ back while atexit handlers still need this one.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if argv[0] == "-m":
        sys.argv = ["-m", *argv[2:]]
        _run_module(argv[1])
        return
    path = Path(argv[0]).absolute()
    if not path.is_file():
        raise _NotFound(f"there is no script {path}")
    sys.argv = list(argv)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))


def _run_module(name: str) -> None:
    try:
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]
    except SystemExit as request:
        if isinstance(request.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise _NotFound(str(request.__context__)) from None
        raise
