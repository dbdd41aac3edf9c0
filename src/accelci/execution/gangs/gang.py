"""The supervisor's end of a running gang: messages, output and clean-up."""

import asyncio
import contextlib
import functools
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from accelci.errors import unkillable
from accelci.execution.diagnosis.tracking import Aborted, GangEvent, protocol_error
from accelci.execution.gangs.call_logs import CallLogs, calls_folder
from accelci.execution.gangs.connection import Connection, OutputPipe
from accelci.execution.gangs.debuggers import Debuggers
from accelci.execution.gangs.live_output import LiveOutput
from accelci.execution.gangs.logs import RankLog
from accelci.execution.gangs.uncaught_errors import UncaughtErrors
from accelci.execution.waiting import now, wait_for_event
from accelci.results import Failure, FailureKind, Fault, Outcome, Output
from accelci.worker import protocol
from accelci.worker.codec import ProtocolError
from accelci.worker.emulation import gaps
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS

_ANSWER_SECONDS = 3.0
# pytest exits with 5 if it has no test. After any other code, `atexit` may not have run in every process.
_ORDERLY_CODES = (0, 5)
REPORT_IT = "This is a fault in accelci. Please report it, with the traceback."

Answer = TypeVar("Answer", protocol.Stacks, protocol.Ports, protocol.Activity)


class Gang:
    """The connections to one gang's parent and ranks. It owns them, and the unread events."""

    def __init__(
        self, name: str, scratch: Path, logs: Sequence[RankLog], on_fault: Callable[[Fault], None]
    ) -> None:
        """`on_fault` hears of a crash in accelci's own processes, even when no test is running."""
        self.size = len(logs)
        self.scratch = scratch  # its own folder, which its parent removes
        self.logs = logs
        self.call_logs = CallLogs(calls_folder(scratch))
        self.gap_reader: gaps.Reader | None = None  # on emulated devices
        self.stopped = False
        self.uncaught = UncaughtErrors(scratch)
        self._on_fault = on_fault
        self._events: deque[tuple[int, GangEvent]] = deque()
        self._changed = asyncio.Event()
        self._answers: dict[type, deque[asyncio.Future[protocol.Message | None]]] = {}
        self._exits: dict[int, protocol.RankExited | None] = {}  # None once it is among the events
        self._orderly_exits = 0
        self._is_started = self._is_accounted_for = False
        self._parent = Connection(f"{name} parent", self._from_parent)
        self._ranks = [
            Connection(f"{name} rank {rank}", functools.partial(self._from_rank, rank))
            for rank in range(self.size)
        ]
        self.live_output = LiveOutput(self.size, self._drain_output)
        self.debuggers = Debuggers(self.live_output, self.abort, self._changed.set)
        self._outputs = [OutputPipe(functools.partial(self._printed, rank)) for rank in range(self.size)]
        self._ends: list[Connection | OutputPipe] = [self._parent, *self._ranks, *self._outputs]

    @property
    def ended_in_order(self) -> bool:
        """Whether every rank has exited in a way that lets a runtime release its devices."""
        return self._orderly_exits == self.size

    async def start(self, hand_over: Callable[[list[int]], None], spec: protocol.StartGang) -> None:
        """Start the gang.

        `hand_over` passes the other ends of its connections to a zygote: the parent's, then each rank's
        output and socket.
        """
        for connection in (self._parent, *self._ranks):
            await connection.open()
        ends = [
            fd
            for pair in zip(self._outputs, self._ranks, strict=True)
            for fd in (pair[0].far_end, pair[1].far_end)
        ]
        with contextlib.suppress(ConnectionError):  # the zygote has died, so the parent's socket closes below
            hand_over([self._parent.far_end, *ends])
        self._is_started = True
        for each in self._ends:
            each.close_far_end()
        self._parent.send(spec)

    def send(self, message: protocol.Message) -> None:
        """Send to every rank."""
        for connection in self._ranks:
            connection.send(message)

    async def receive(self, deadline: float) -> tuple[int, GangEvent] | None:
        """Return the next rank and event, or None at the deadline or once a debugger has stopped."""
        while not (self._events or self.debuggers.is_stopped) and now() < deadline:
            await wait_for_event(self._changed, deadline)
        return self._events.popleft() if self._events else None

    async def ask(self, query: protocol.Message, kind: type[Answer]) -> Answer | None:
        """Ask the gang's parent. Returns None if it does not answer."""
        if self._parent.is_closed or self.stopped:
            return None
        future: asyncio.Future[protocol.Message | None] = asyncio.get_running_loop().create_future()
        self._answers.setdefault(kind, deque()).append(future)
        self._parent.send(query)
        await asyncio.wait([future], timeout=_ANSWER_SECONDS)
        answer = future.result() if future.done() else None
        return answer if isinstance(answer, kind) else None

    async def stacks(self) -> list[protocol.ProcessStack]:
        answer = await self.ask(protocol.DumpStacks(), protocol.Stacks)
        ranks = self.call_logs.history.ranks_by_pid
        for process in answer.processes if answer else ():
            process.launcher_rank = ranks.get(process.pid, process.launcher_rank)
        return answer.processes if answer else []

    def abort(self, event: Aborted) -> None:
        """End whatever phase the gang is in, with this outcome."""
        self._add(0, event)

    def begin(self, heading: str) -> None:
        """Start a new section of the ranks' logs."""
        self._drain_output()
        self.live_output.begin(heading)
        for log in self.logs:
            log.begin(heading)

    def take_gaps(self) -> list[gaps.Gap]:
        """Return what the emulator has lacked, in any of the gang's processes, since the last call."""
        return self.gap_reader.take() if self.gap_reader else []

    def output(self) -> tuple[Output, ...]:
        """Return the end of what each rank has printed in this section."""
        self._drain_output()
        return tuple(filter(None, (log.excerpt() for log in self.logs)))

    async def stop(self) -> None:
        """End the gang, and return when none of its processes is left."""
        if self.stopped:
            return
        self.stopped = True
        try:
            self.debuggers.close()
            self._parent.hang_up()
            deadline = now() + CLEAN_UP_SECONDS
            while self._is_started and not self._parent.is_closed:
                if now() >= deadline:
                    raise unkillable()
                await wait_for_event(self._changed, deadline)
        finally:
            for each in self._ends:
                each.close()
            self.live_output.flush()
            for log in self.logs:
                log.close()

    def _printed(self, rank: int, data: bytes) -> None:
        self.logs[rank].write(data)
        self.live_output.write(rank, data)

    def _drain_output(self) -> None:
        for pipe in self._outputs:
            pipe.drain()

    def _add(self, rank: int, event: GangEvent) -> None:
        self._events.append((rank, event))
        self._changed.set()

    def _from_rank(self, rank: int, message: protocol.Message | ProtocolError | None) -> None:
        match message:
            case None:
                self._add_exit(rank)
            case ProtocolError():
                self._add(rank, protocol_error(str(message), rank if self.size > 1 else None))
            case protocol.Crashed():
                self._crashed("accelci's code in a test process has crashed", REPORT_IT, message.traceback)
            case protocol.RankExited():
                self._add(rank, protocol_error("a rank reported its own exit"))
            case _:
                self._add(rank, message)

    def _add_exit(self, rank: int) -> None:
        """Pass on a rank's exit only after all that it sent."""
        if self._ranks[rank].is_closed and (exited := self._exits.get(rank)):
            self._exits[rank] = None
            self._add(rank, exited)

    def _from_parent(self, message: protocol.Message | ProtocolError | None) -> None:
        signalled = "See what sent the signal: a test, or the kernel's out-of-memory killer."
        match message:
            case protocol.RankExited(rank=rank) if rank in range(self.size) and rank not in self._exits:
                self._exits[rank] = message
                self._orderly_exits += message.code in _ORDERLY_CODES
                self._ranks[rank].stop_reading()  # a child that it forked may hold the socket open
                self._add_exit(rank)
            case protocol.Stacks() | protocol.Ports() | protocol.Activity() if self._answers.get(
                type(message)
            ):
                self._answers[type(message)].popleft().set_result(message)
            case protocol.GangEnded():
                self._is_accounted_for = True
            case protocol.ForkServerLog():
                pass  # the connection has logged it
            case protocol.NeedsColdStart():  # from a process that a test has started
                self._add(0, message)
            case protocol.Crashed():
                self._crashed("The parent process of the ranks has crashed", REPORT_IT, message.traceback)
            case protocol.ParentSignalled():
                self._crashed("The parent process of the ranks was stopped by a signal", signalled)
            case None:
                if not self._is_accounted_for:
                    self._crashed("The parent process of the ranks was killed", signalled)
                for future in (future for futures in self._answers.values() for future in futures):
                    future.set_result(None)
                self._changed.set()
            case _:
                self._crashed(
                    f"The parent process of the ranks sent something unreadable ({message})", REPORT_IT
                )

    def _crashed(self, cause: str, fix: str, traceback: str = "") -> None:
        self._is_accounted_for = True
        last_line = traceback.strip().rpartition("\n")[2]
        message = f"{cause}: {last_line}" if last_line else cause
        self._on_fault(Fault(cause=f"{message}.", fix=fix, fatal=True, detail=traceback))
        failure = Failure(kind=FailureKind.NO_RESULT, message=message, detail=traceback)
        self.abort(Aborted(Outcome.INFRASTRUCTURE, failure))
