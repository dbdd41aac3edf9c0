"""The supervisor's end of the debuggers in one gang's processes."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from accelci.execution.diagnosis.failures import own_line
from accelci.execution.diagnosis.tracking import Aborted
from accelci.execution.gangs.connection import Connection
from accelci.execution.gangs.console import Console
from accelci.execution.gangs.live_output import LiveOutput
from accelci.execution.waiting import now
from accelci.results import Failure, FailureKind, Outcome
from accelci.worker.codec import ProtocolError
from accelci.worker.debugger import SOCKET, USED_FILE
from accelci.worker.protocol import DebuggerAnswer, DebuggerResumed, DebuggerStopped, Message
from accelci.worker.site import accelci_link

_NO_TERMINAL = (
    "Remove the breakpoint, or set PYTHONBREAKPOINT=0 to pass over breakpoint(). To debug, run in the "
    "foreground of a terminal, with standard input not redirected and the variable CI unset."
)


class Debuggers:
    """Serves a gang's debuggers. It owns their connections, and knows whether any holds up the gang."""

    def __init__(
        self, output: LiveOutput, abort: Callable[[Aborted], None], wake: Callable[[], None]
    ) -> None:
        """`wake` is called when a debugger stops."""
        self.has_terminal = False
        self.passes_over = False  # nobody is watching this run of the tests, so breakpoints do not stop it
        self._output = output
        self._abort = abort
        self._wake = wake
        self._server: socket.socket | None = None
        self._processes: list[_Process] = []
        self._all_running = asyncio.Event()
        self._has_quit = False

    @property
    def is_stopped(self) -> bool:
        """Whether a debugger is open, or waits for its turn."""
        return any(process.stop for process in self._processes)

    def serve(self, console: Console, scratch: Path, workspace: Path) -> None:
        self.has_terminal = console.has_terminal
        self._console, self._scratch, self._workspace = console, scratch, workspace
        self._server = socket.socket(fileno=accelci_link.open_server(str(scratch), False, SOCKET).detach())
        self._server.listen()
        self._server.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(self._server))

    async def wait(self) -> float:
        """Wait until no debugger is stopped. Returns the seconds that this took."""
        start = now()
        while self.is_stopped:
            self._all_running.clear()
            await self._all_running.wait()
        return now() - start

    def close(self) -> None:
        if self._server:
            self._accepting.cancel()
            asyncio.get_running_loop().remove_reader(self._server)
            self._server.close()
            self._server = None
        # The one at the prompt goes last, or its turn would pass to another of these.
        for process in sorted(self._processes, key=lambda each: self._console.is_lent_to(each)):
            self._drop(process)

    def stop_run_if_quit(self) -> None:
        """Stop the run if the user has quit a debugger. Call once the gang's last result is recorded."""
        if self._has_quit:
            self._console.stop_run()

    async def _accept(self, server: socket.socket) -> None:
        while True:
            client, _ = await asyncio.get_running_loop().sock_accept(server)
            with client:
                process = _Process(self._output, self._on_message, self.has_terminal)
                self._processes.append(process)
                await process.hand_over(client)

    def _on_message(self, process: "_Process", message: Message | ProtocolError | None) -> None:
        if isinstance(message, DebuggerStopped) and not process.stop:
            self._on_stop(process, message)
        elif isinstance(message, DebuggerResumed) and message.has_quit and process.stop:
            self._has_quit = self._console.has_quit = True
            self._fail(process.stop, "was quit in the debugger")
            self.close()
        elif isinstance(message, DebuggerResumed):
            self._resume(process, message.is_stepping)
        else:
            self._drop(process)

    def _on_stop(self, process: "_Process", stop: DebuggerStopped) -> None:
        if self.passes_over:
            process.answer("continue")
        elif not self.has_terminal:
            self._fail(stop, "reached a breakpoint, but there is no terminal for a debugger", _NO_TERMINAL)
            process.answer("quit")
        else:
            process.stop = stop
            with contextlib.suppress(FileNotFoundError):  # the gang has just ended
                (self._scratch / USED_FILE).touch()
            self._wake()
            self._console.request(process)

    def _fail(self, stop: DebuggerStopped, message: str, detail: str = "") -> None:
        path, line = own_line(stop.frames, self._workspace)
        failure = Failure(
            kind=FailureKind.DEBUGGER,
            ranks=() if stop.rank is None else (stop.rank,),
            message=f"{message} ({path}:{line})" if path else message,
            detail=detail,
            path=path,
            line=line,
        )
        self._abort(Aborted(Outcome.FAILED, failure))

    def _resume(self, process: "_Process", is_stepping: bool = False) -> None:
        process.stop = None
        self._console.release(process, is_stepping)
        self._all_running.set()

    def _drop(self, process: "_Process") -> None:
        self._resume(process)
        self._processes.remove(process)
        process.close()


class _Process:
    """One process that has a debugger. It owns the connection to it, and its pseudo-terminal."""

    def __init__(
        self,
        output: LiveOutput,
        deliver: Callable[["_Process", Message | ProtocolError | None], None],
        has_terminal: bool,
    ) -> None:
        self.stop: DebuggerStopped | None = None
        self._output = output
        self._connection = Connection("a debugger", lambda message: deliver(self, message))
        self._terminal = os.openpty() if has_terminal else ()
        self.master = self._terminal[0] if self._terminal else -1
        if self._terminal:
            os.set_blocking(self.master, False)

    async def hand_over(self, client: socket.socket) -> None:
        await self._connection.open()
        with contextlib.suppress(ConnectionError):  # it has ended, so the connection closes too
            socket.send_fds(client, [b"d"], [self._connection.far_end, *self._terminal[1:]])
        self._connection.close_far_end()

    def answer(self, action: Literal["prompt", "continue", "quit"], label: str = "") -> None:
        self._connection.send(DebuggerAnswer(action, label))

    def take_turn(self, is_first_stop: bool) -> str:
        assert self.stop
        self.answer("prompt", self._output.label(self.stop.rank))
        heading = f"\nDebugger: {self._output.label(self.stop.rank, in_full=True)}\n" * is_first_stop
        return heading + self._output.take_unseen(self.stop.rank)

    def close(self) -> None:
        self._connection.close()
        for fd in self._terminal:
            os.close(fd)
