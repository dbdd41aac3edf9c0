"""Reports an exception that nothing caught, as the user's or as our own."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path
from types import TracebackType

from accelci.worker.channel import Channel
from accelci.worker.codec import from_json
from accelci.worker.protocol import Crashed, Error, Raised
from accelci.worker.site.accelci_watch import describe

_OURS = f"{Path(__file__).parent}/"
_STANDARD = (f"{Path(traceback.__file__).parent}/", "<frozen ")


def is_ours(error: BaseException) -> bool:
    """Whether accelci's code raised it, itself or through the standard library."""
    paths = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = (path for path in reversed(paths) if not path.startswith(_STANDARD) or "-packages/" in path)
    return isinstance(error, Exception) and next(callers, "").startswith(_OURS)


def report_crash(error: BaseException, channel: Channel) -> None:
    channel.send(Crashed("".join(traceback.format_exception(type(error), error, error.__traceback__))))


def exit_code_of(error: BaseException, channel: Channel) -> int:
    """Do what `python` does with the user's uncaught exception, and tell the supervisor."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    trace = _without_our_frames(error.__traceback__)
    channel.send(Raised(from_json(Error, describe(error, trace))))
    sys.excepthook(type(error), error.with_traceback(trace), trace)
    return 1


def _without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(("accelci.worker.", "runpy")):
        trace = trace.tb_next
    return trace
