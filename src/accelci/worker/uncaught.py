"""Reports an uncaught exception, as an error either of the user's code or of accelci's."""

from __future__ import annotations

import signal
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
    """Do what `python` does with a rank's uncaught exception, and tell the supervisor."""
    if not isinstance(error, SystemExit):
        trace = _without_frames(error.__traceback__, ("accelci.worker.", "runpy"))
        channel.send(Raised(from_json(Error, describe(error.with_traceback(trace), trace))))
    code = handle_as_python(error)
    return 1 if code < 0 else code


def handle_as_python(error: BaseException) -> int:
    """Print an uncaught exception as `python` does, and return the exit code: negative for a signal."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    trace = _without_frames(error.__traceback__, ("accelci.worker.",))
    try:
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    except SystemExit as request:
        return handle_as_python(request)
    except Exception:
        traceback.print_exc()  # the hook's own, after the one that it was given
    return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def _without_frames(trace: TracebackType | None, modules: tuple[str, ...]) -> TracebackType | None:
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(modules):
        trace = trace.tb_next
    return trace
