"""Finds the cause of a native crash in what the process printed. Pure."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from accelci.execution.diagnosis.failures import in_workspace
from accelci.execution.diagnosis.hangs import parse_dump, render_frames
from accelci.results import Failure, FailureKind, Output
from accelci.worker.frames import is_machinery

_FATAL = re.compile(r"^(?:\[rank\d+\]: )?Fatal Python error: (.*)$", re.MULTILINE)
_FRAME_LINE = re.compile(r'^  File "(.*)", line (?:\d+|\?+) in .*\n', re.MULTILINE)
_THREAD_LINE = r"(?:Current thread|Thread) 0x.*\n"
# What is left of a thread without its frames, the C stack of Python 3.14, and the list of modules.
_NOISE = re.compile(
    rf"^(?:{_THREAD_LINE}(?:  <no Python frame>\n|  Garbage-collecting\n|  \.\.\.\n)*(?:\n|\Z)"
    r"|Current thread's C stack trace.*\n(?:  .*\n)*|Extension modules: .*\n?)",
    re.MULTILINE,
)
# How torch.multiprocessing and torchrun name the child that a signal has killed.
_KILLED_CHILD = re.compile(r"ProcessExitedException: process (\d+) terminated with signal")
_KILLED_UNDER_TORCHRUN = re.compile(
    r"^ +rank +: (\d+) \(local_rank: \d+\)\n +exitcode +: -(?!15 |9 )", re.MULTILINE
)
# The frames of a C++ stack, which follow the message.
_NO_MESSAGE = re.compile(
    r"^\s*$|^(frame #|#\d|Exception raised from |C\+\+ CapturedTraceback|terminate called after)"
)


def without_machinery(printed: str) -> str:
    """Take the frames of Python, torch, pytest and accelci out of faulthandler's dump of a crash."""
    if not (fatal := _FATAL.search(printed)):
        return printed
    dump = _FRAME_LINE.sub(lambda line: "" if is_machinery(line[1]) else line[0], printed[fatal.start() :])
    return printed[: fatal.start()] + _NOISE.sub("", dump)


def explain_crashes(
    failures: Sequence[Failure], output: Sequence[Output], workspace: Path
) -> tuple[Failure, ...]:
    """Add the library's last message and the user's innermost line to each death by a signal."""
    printed = {part.rank: part.text for part in output}
    return tuple(
        _explained(failure, printed.get(min(failure.ranks, default=0), ""), workspace)
        if (failure.kind in (FailureKind.SIGNAL, FailureKind.EXIT) and not failure.detail)
        or _KILLED_CHILD.search(failure.message)
        else failure
        for failure in failures
    )


def _explained(failure: Failure, printed: str, workspace: Path) -> Failure:
    if not (fatal := _FATAL.search(printed)):
        return failure
    dump = printed[fatal.end() :]
    # The thread that crashed says most. If it is a library's own, with no Python stack, the main one does.
    current = dump.partition("Current thread")[2].partition("\n\n")[0]
    stack = next(iter(parse_dump(current) or parse_dump(dump)), ())
    own = next((frame for frame in reversed(stack) if in_workspace(frame.path, workspace)), None)
    path, line = (in_workspace(own.path, workspace), own.line) if own else ("", 0)
    message = failure.message
    message += f", after a crash ({fatal[1]})" if failure.kind is FailureKind.EXIT else ""
    message += f" at {path}:{line}" if own else ""
    # An abort is preceded by a message. Before any other signal, the text is only the test's output.
    if fatal[1].startswith("Abort") and (last := _last_message(printed[: fatal.start()])):
        message += f": {last}"
    child = _KILLED_CHILD.search(failure.message) or _KILLED_UNDER_TORCHRUN.search(dump)
    ranks = failure.ranks or ((int(child[1]),) if child else ())
    detail = "\n".join(render_frames(stack, workspace))
    return replace(failure, ranks=ranks, message=message, detail=detail, path=path, line=line)


def _last_message(printed: str) -> str:
    _, is_exception, what = printed.rpartition("  what():  ")
    lines = (
        what.splitlines()[:1]
        if is_exception
        else [x for x in printed.splitlines() if not _NO_MESSAGE.search(x)]
    )
    return lines[-1].strip()[:1000] if lines else ""
