"""Runs a file or module as `python` would."""

from __future__ import annotations

import builtins
import faulthandler
import runpy
import sys
import types
from pathlib import Path

from accelci.worker.channel import Channel, Json
from accelci.worker.site.accelci_watch import describe


def run(task: Json, channel: Channel) -> int:
    faulthandler.enable()
    sys.modules.pop("pytest", None)  # libraries take its presence to mean that it is running
    try:
        _run_as_main(task["argv"])
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        channel.send("Raised", error=describe(error, trace))
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _run_as_main(argv: list[str]) -> None:
    # runpy's public functions would put our own __main__ back while atexit handlers still need this one.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if argv[0] == "-m":
        sys.argv = ["-m", *argv[2:]]
        sys.path[0] = str(Path.cwd())
        runpy._run_module_as_main(argv[1])  # type: ignore[attr-defined]
        return
    path = Path(argv[0]).absolute()
    if not path.is_file():
        sys.exit(f"accelci: there is no script {path}")
    sys.argv = list(argv)
    sys.path[0] = str(path.resolve().parent)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
