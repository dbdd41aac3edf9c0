"""Connects a debugger in any process of a gang to the user's terminal.

The supervisor hands the process a pseudo-terminal, and relays the real terminal to it during its turn.
"""

from __future__ import annotations

import builtins
import cmd
import contextlib
import ctypes
import functools
import io
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

from accelci.worker.channel import Channel
from accelci.worker.protocol import DebuggerAnswer, DebuggerResumed, DebuggerStopped
from accelci.worker.site import accelci_link
from accelci.worker.site.accelci_watch import SCRATCH_VARIABLE

SOCKET = "debuggers"  # in the gang's scratch folder
# A file there, which exists once a debugger has held up the gang.
USED_FILE = "debugger-used"
_STREAMS = ("stdin", "stdout", "stderr")
_LEAVING_COMMANDS = frozenset({"c", "cont", "continue", "q", "quit", "exit"})


class _Link:
    """This process's connection to the supervisor. It owns that, and the pseudo-terminal."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # threads take turns too
        self.channel: Channel | None = None
        self.terminal: list[int] = []  # empty if the run has none
        self.turn: DebuggerAnswer | None = None  # while this process has the terminal
        self.ending = DebuggerResumed()
        self.has_set_up_libedit = False

    def has_terminal(self) -> bool:
        with self.lock:
            self._connect()
            return bool(self.terminal)

    def _connect(self) -> None:
        if self.channel is None:
            try:
                folder = os.environ[SCRATCH_VARIABLE]
                with contextlib.closing(accelci_link.open_server(folder, True, SOCKET)) as server:
                    fd, *self.terminal = socket.recv_fds(server, 1, 2)[1]  # type: ignore[arg-type]
            except (KeyError, OSError, ValueError):
                return
            for each in self.terminal:
                os.set_inheritable(each, False)
            self.channel = Channel(fd)

    def ask(self, message: DebuggerStopped) -> DebuggerAnswer:
        """Wait for the supervisor's answer. A gang that is ending gives none."""
        self._connect()
        if self.channel is None:
            return DebuggerAnswer("quit")
        self.channel.send(message)
        return self.channel.expect(DebuggerAnswer) or DebuggerAnswer("quit")

    def end_turn(self) -> None:
        assert self.channel
        self.turn = None
        self.channel.send(self.ending)
        if self.ending.has_quit:  # the supervisor must hear of that before it hears of the consequences
            self.channel.expect(DebuggerAnswer)

    def forget(self) -> None:
        """Drop the connection.

        Call in a fork, which would otherwise keep the supervisor from noticing its parent's end.
        """
        if self.channel:
            self.channel.close()
        for fd in self.terminal:
            os.close(fd)
        vars(self).update(vars(_Link()))


_link = _Link()
os.register_at_fork(after_in_child=_link.forget)


def interact(debugger: Any, started_at: list[tuple[str, int]], /, *values: Any, **keywords: Any) -> Any:
    """Stands in for a debugger's `interaction`. `started_at` is the stack that created the debugger."""
    method = type(debugger).interaction
    if not isinstance(method, FunctionType):  # a test's mock, which takes no `self`
        return method(*values, **keywords)
    run: Callable[[], Any] = functools.partial(method, debugger, *values, **keywords)
    if not _link.turn:
        if _has_own_input(debugger):
            return run()
        # A trial's output goes to the log, so a debugger that is likely to need the user gets none.
        gets_trial = isinstance(debugger, cmd.Cmd) and (_seems_scripted(debugger) or not _link.has_terminal())
        if gets_trial and _ends_without_input(debugger, run):
            return None
    frame = values[0] if values else keywords.get("frame")
    stack = [(each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame)] if frame else []
    with turn([*reversed(stack), *started_at]) as answer:
        if answer.action != "prompt":
            debugger.set_continue() if answer.action == "continue" else debugger.set_quit()
            return None
        label = f"[{answer.label}] "
        prompt = label + str(getattr(debugger, "prompt", "")).replace(label, "")  # `debug` nests prompts
        _link.ending = DebuggerResumed(has_quit=True)  # pytest's `quit` raises
        with _replaced(debugger, stdin=sys.stdin, stdout=sys.stdout, prompt=prompt):
            result = run()
        is_stepping = bool(frame) and getattr(debugger, "stoplineno", -1) != -1
        _link.ending = DebuggerResumed(bool(getattr(debugger, "quitting", False)), is_stepping)
        return result


@contextlib.contextmanager
def turn(frames: Sequence[tuple[str, int]] = ()) -> Iterator[DebuggerAnswer]:
    """Pause the gang, and wait for the terminal.

    If the answer is "prompt", the terminal serves as the standard streams inside the block.
    """
    with _link.lock:
        if _link.turn:
            yield _link.turn
            return
        answer = _link.ask(DebuggerStopped(_own_rank(), tuple(frames[-200:])))
        if answer.action != "prompt":
            yield answer
            return
        _link.turn, _link.ending = answer, DebuggerResumed()
        try:
            with _as_standard_streams(_link.terminal[0]):
                _fit_readline()
                yield answer
        finally:
            _link.end_turn()


def _has_own_input(debugger: Any) -> bool:
    """Whether a test feeds the debugger itself, or it is a remote one. Ranks' input is /dev/null."""
    source = sys.stdin if getattr(debugger, "use_rawinput", True) else debugger.stdin
    if source is None or type(source).__name__ == "DontReadFromInput":  # pytest's, while it captures
        return False
    try:
        return not os.path.samestat(os.fstat(source.fileno()), os.stat(os.devnull))  # noqa: PTH116
    except (AttributeError, OSError, ValueError):
        return True


def _seems_scripted(debugger: Any) -> bool:
    """Whether a test has given the debugger its commands, or has replaced the code that reads them."""
    start_up = {word for line in getattr(debugger, "rcLines", ()) for word in line.split()[:1]}
    return bool(
        debugger.cmdqueue
        or start_up & _LEAVING_COMMANDS
        or not isinstance(builtins.input, BuiltinFunctionType)
        or not isinstance(type(debugger).cmdloop, FunctionType)
    )


def _ends_without_input(debugger: Any, run: Callable[[], Any]) -> bool:
    """Run the debugger's prompt on an empty input, and return whether it ended before it read from that."""
    empty, has_read = io.StringIO(), False

    def leave_prompt(_: str) -> bool:
        nonlocal has_read
        has_read = True
        return True

    with _replaced(sys, stdin=empty), _replaced(debugger, stdin=empty, do_EOF=leave_prompt):
        run()
    return not has_read


@contextlib.contextmanager
def _replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Replace those of these attributes that exist. One that the block sets itself keeps its new value."""
    before = {name: getattr(owner, name) for name in values if hasattr(owner, name)}
    vars(owner).update({name: values[name] for name in before})
    try:
        yield
    finally:
        vars(owner).update({name: before[name] for name in before if getattr(owner, name) is values[name]})


def _own_rank() -> int | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if getattr(distributed, "is_initialized", bool)():
        return int(distributed.get_rank())
    named = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
    return int(named) if named.isdecimal() else None


@contextlib.contextmanager
def _as_standard_streams(terminal: int) -> Iterator[None]:
    """Make the terminal the standard streams inside the block.

    readline works only on descriptors 0 and 1, and torch's debugger opens /dev/stdin.
    """
    before = [getattr(sys, name) for name in _STREAMS]
    _flush(before[1:])
    saved = [os.dup(fd) for fd in range(3)]
    ours = []
    for fd, name in enumerate(_STREAMS):
        os.dup2(terminal, fd)
        ours.append(open(fd, "w" if fd else "r", 1, errors="backslashreplace", closefd=False))  # noqa: SIM115
        setattr(sys, name, ours[fd])
    try:
        yield
    finally:
        _flush([*before[1:], *ours[1:]])
        # On `continue`, pytest has already put back whatever it captures.
        for fd, name in enumerate(_STREAMS):
            if getattr(sys, name) is ours[fd]:
                setattr(sys, name, before[fd])
            if os.path.sameopenfile(fd, terminal):
                os.dup2(saved[fd], fd)
            os.close(saved[fd])


def _flush(streams: Sequence[Any]) -> None:
    for stream in streams:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is closed, or the run has ended
            stream.flush()


def _fit_readline() -> None:
    """Tell readline about the terminal. pytest has imported it at a time when there was none."""
    if readline := sys.modules.get("readline"):
        with contextlib.suppress(AttributeError, OSError):  # this build does not export the functions
            library = ctypes.CDLL(getattr(readline, "__file__", None))
            if "libedit" in (readline.__doc__ or "") and not _link.has_set_up_libedit:
                _link.has_set_up_libedit = True  # only once, since it clears the history
                library.rl_initialize()
            columns, lines = os.get_terminal_size(0)
            library.rl_set_screen_size(lines or 24, columns or 80)
