"""Lets a gang's parent learn why a Python process hangs or raised.

Every interpreter that a test starts imports this, whatever its version, so it stays small and old-style.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes as long as the rest of a start
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

# A real-time signal, which no test is likely to use. faulthandler answers it even inside native code.
STACK_SIGNAL = 47
SCRATCH_VARIABLE = "ACCELCI_SCRATCH"
# Names the file in which a suite's processes note their imports. It is unset where children start cold.
WARM_VARIABLE = "ACCELCI_WARM"
UNCAUGHT_SUFFIX = "-uncaught"  # added to the scratch folder's path, for a file that outlasts the folder
_CLOCK = {"monotonic": time.monotonic}  # out of reach of a test's patches
_stack_file: list[tuple[int, os.stat_result]] = []


def stack_file_name(pid: int) -> str:
    return f"accelci-stacks-{pid}"


def _open_stack_file() -> None:
    """Open the file that this process's stacks are written to.

    It is unlinked at once, and read through /proc. Having it open marks the process as safe to signal.
    """
    try:
        path = f"{os.environ[SCRATCH_VARIABLE]}/{stack_file_name(os.getpid())}"
        fd = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        os.unlink(path)
        if not _stack_file:
            _signal.signal(STACK_SIGNAL, _signal.SIG_IGN)  # faulthandler puts this back as Python exits
        faulthandler.register(STACK_SIGNAL, fd, all_threads=True)
        while _stack_file:
            inherited, identity = _stack_file.pop()
            if os.path.samestat(os.fstat(inherited), identity):
                os.close(inherited)
        _stack_file.append((fd, os.fstat(fd)))
    except (KeyError, OSError, ValueError):
        pass  # a process that we cannot watch must still run


def offer_stacks() -> None:
    if not _stack_file:
        os.register_at_fork(after_in_child=_open_stack_file)
    _open_stack_file()


def describe(error: BaseException, trace: TracebackType | None) -> dict[str, object]:
    """Return the fields of `protocol.Error`."""
    import traceback

    return {
        "kind": "error",
        "at": _CLOCK["monotonic"](),
        "message": f"{type(error).__name__}: {str(error)[:1000]}".rstrip(": "),
        "detail": "".join(traceback.format_exception(type(error), error, trace))[-16000:],
        "frames": [[frame.filename, frame.lineno or 0] for frame in traceback.extract_tb(trace)][-100:],
    }


def record_error(error: BaseException, trace: TracebackType | None) -> None:
    """Add an exception to the gang's file, as a `protocol.Uncaught`."""
    import json

    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
    fields = {
        "error": describe(error, trace),
        "rank": int(rank) if rank.isdecimal() else None,
        "in_test": "PYTEST_CURRENT_TEST" in os.environ,
    }
    try:
        fd = os.open(os.environ[SCRATCH_VARIABLE] + UNCAUGHT_SUFFIX, os.O_WRONLY | os.O_APPEND)
        with open(fd, "wb", buffering=0) as file:
            file.write(json.dumps(fields).encode() + b"\n")
    except (KeyError, OSError):
        pass  # nobody is asking


def record_rank_errors() -> None:
    """Record this process's uncaught exception. Under torchrun, also print its crash."""
    if "TORCHELASTIC_RUN_ID" in os.environ and sys.stderr:
        faulthandler.enable()
    previous = sys.excepthook

    def record(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            # The imports for a record would make Python forget to end by SIGINT.
            if not isinstance(error, KeyboardInterrupt):
                record_error(error, trace)
        finally:
            previous(kind, error, trace)

    sys.excepthook = record
