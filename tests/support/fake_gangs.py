"""The real dispatcher, drivers and sockets, with fake processes at the far ends and a clock that jumps."""

import asyncio
import contextlib
import itertools
import os
import selectors
import socket
import time
from collections import Counter
from dataclasses import dataclass, field

from accelci import backends
from accelci.config.model import Suite
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.executor import Executor
from accelci.execution.gangs.gang import Gang
from accelci.execution.model.request import Request
from accelci.execution.model.work import SuiteRun
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.host.devices import Host
from accelci.host.leases import LeaseQueue
from accelci.job import JobSpec
from accelci.known_failures import KnownFailures
from accelci.results import FailureKind, JobResult
from accelci.worker import protocol
from accelci.worker.codec import Decoder, Encoder, ProtocolError
from accelci.worker.protocol import ReportOutcome

TIMEOUT = 3.0
LONGEST_RUN = 3600
# Acts that fail with a message of their own. Those that need something pass if no other gang has it.
MESSAGES = {
    "needs the memory": "torch.OutOfMemoryError: XPU out of memory",
    "too large": "torch.OutOfMemoryError: XPU out of memory",
    "needs the folder": "FileExistsError: [Errno 17] File exists: 'cache'",
    "lacks a folder": "FileNotFoundError: [Errno 2] No such file or directory: 'data'",
    "needs the file": "FileNotFoundError: [Errno 2] No such file or directory: 'weights'",
}


class JumpingSelector(selectors.DefaultSelector):
    """Moves the clock on where a real one would wait."""

    def __init__(self):
        super().__init__()
        self.start = self.now = time.monotonic()

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            assert timeout is not None and self.now - self.start < LONGEST_RUN, "the run never ends"
            self.now += timeout
        return ready


@dataclass
class Job:
    """What the fake ranks will do, and what they have done."""

    devices: int
    tests: dict  # name to width; 0 for an unmarked test. A name without "::" is a script.
    acts: dict = field(default_factory=dict)  # (test, rank) to an act. The test "end" is the session's end.
    faults: dict = field(default_factory=dict)  # the number of a line, among all, to what happens to it
    known: tuple = ()
    retries: int = 0
    spread: bool = True
    find_culprits: bool = True
    share: int | None = None
    options: protocol.PytestOptions = field(default_factory=protocol.PytestOptions)
    seconds: float = 0.01  # that each test takes
    gangs: list = field(default_factory=list)  # the leases of those that are running
    most_on_a_device: int = 0
    workers: dict = field(default_factory=dict)  # by test, of its last attempt
    lines: itertools.count = field(default_factory=itertools.count)
    started: list = field(default_factory=list)
    completed: Counter = field(default_factory=Counter)  # by test and rank

    async def carry(self, line):
        """Return what arrives of a line."""
        fault = self.faults.get(next(self.lines))
        if isinstance(fault, float):
            await asyncio.sleep(fault)
        damaged = line.replace(b'"failed"', b'"passed"') if b'"failed"' in line else line[:-3] + b"\n"
        return {"lost": b"", "damaged": damaged, "repeated": line * 2, "cut": line[:-9]}.get(fault, line)


class End:
    """A fake process's end of its socket."""

    def __init__(self, job, fd):
        self.job, self.socket = job, socket.socket(fileno=os.dup(fd))
        self.socket.setblocking(False)
        self.encoder, self.decoder, self.data, self.unread = Encoder(exact=False), Decoder(), b"", []
        self.in_turn = asyncio.Lock()

    async def send(self, message):
        async with self.in_turn:
            line = await self.job.carry(self.encoder.encode(message))
            with contextlib.suppress(OSError):
                self.socket.sendall(line)

    async def receive(self):
        while not self.unread:
            while b"\n" not in self.data:
                with contextlib.suppress(ConnectionError):
                    if data := await asyncio.get_running_loop().sock_recv(self.socket, 2**16):
                        self.data += data
                        continue
                return None
            line, _, self.data = self.data.partition(b"\n")
            self.unread += self.decoder.feed(await self.job.carry(line + b"\n"))
        return self.unread.pop(0)


def error(kind=FailureKind.ERROR, message="planted"):
    return protocol.Error(kind, 0.0, message)


async def run_rank(job, end, rank, lease):
    """Return the rank's exit code."""
    task = await end.receive()
    if isinstance(task, protocol.RunScript):
        act = job.acts.get((task.argv[0], rank))
        await asyncio.sleep(1e9 if act == "hang" else 0.01)
        job.completed[task.argv[0], rank] += act is None
        return {None: 0, "crash": -11}.get(act, 1)
    if not isinstance(task, protocol.RunPytest):
        return 1
    items = [protocol.Item(name, width) for name, width in job.tests.items() if "::" in name]
    listed = None if "digest" in task.known_digests else items
    await end.send(protocol.Collection("digest", listed, job.options))
    while isinstance(order := await end.receive(), protocol.RunTest):
        job.workers[order.test] = task.worker and task.worker.number
        if (code := await run_test(job, end, rank, order.test, lease)) is not None:
            return code
    act = job.acts.get(("end", rank))
    if not isinstance(order, protocol.EndSession) or act == "crash":
        return -6
    if act == "teardown":
        await end.send(protocol.TeardownFailed("", error(FailureKind.SHARED_TEARDOWN)))
    await end.send(protocol.FixturesEnded())
    await asyncio.sleep(1e9 if act == "hang" else 0)
    return int(act == "fail")


async def run_test(job, end, rank, name, lease):
    """Return an exit code if the rank dies."""
    act = job.acts.get((name, rank))
    job.started += [name] * (rank == 0)
    await asyncio.sleep(1e9 if act == "hang" else job.seconds)
    failure = error(
        FailureKind.SETUP if "folder" in str(act) else FailureKind.ERROR, MESSAGES.get(act, "planted")
    )
    if act in MESSAGES:
        rivals = [other for other in job.gangs if other is not lease]
        rivals = [other for other in rivals if "Error: [Errno" in failure.message or other.id == lease.id]
        act = "fail" if rivals or act in ("too large", "lacks a folder") else None
    if act in ("crash", "exit"):
        return -11 if act == "crash" else 0
    if act in ("fail", "xfail"):
        outcome = ReportOutcome.FAILED if act == "fail" else ReportOutcome.XFAILED
        report = protocol.Report(outcome, "call", error=failure if act == "fail" else None)
        await end.send(protocol.Reports(name, [report]))
    passed = [protocol.Report(ReportOutcome.PASSED, "call")] * (act not in ("fail", "xfail"))
    await end.send(protocol.BodyEnded(name, passed))
    if not isinstance(await end.receive(), protocol.NextTest):
        return 1
    if act == "teardown":
        await end.send(
            protocol.Reports(name, [protocol.Report(ReportOutcome.FAILED, "teardown", error=error())])
        )
    job.completed[name, rank] += act is None
    await end.send(protocol.TestEnded(name, []))
    return None


async def run_gang(job, parent, ends, lease):
    async def live(rank, end):
        try:
            code = await run_rank(job, end, rank, lease)
        except ProtocolError as problem:
            await end.send(protocol.Crashed(repr(problem)))
            code = 1
        await parent.send(protocol.RankExited(rank, code, 0.0))

    ranks = []
    try:
        if isinstance(await parent.receive(), protocol.StartGang):
            ranks = [asyncio.create_task(live(rank, end)) for rank, end in enumerate(ends)]
        while ranks and (query := await parent.receive()):
            await parent.send(
                protocol.Stacks([]) if query == protocol.DumpStacks() else protocol.Ports([], [], [])
            )
        await parent.send(protocol.GangEnded())
    except ProtocolError as problem:
        await parent.send(protocol.Crashed(repr(problem)))
    finally:
        for rank in ranks:
            rank.cancel()
        await asyncio.gather(*ranks, return_exceptions=True)
        for end in (parent, *ends):
            end.socket.close()


class NoLog:
    def __getattr__(self, name):
        return lambda *arguments: None


class FakeLauncher:
    """Starts real `Gang` objects, and checks that no device has two leases, and no port two gangs."""

    timeout = 2 * TIMEOUT
    new_mask_seconds = 0.0
    is_emulated = False
    stack = backends.load("cpu").stack

    def __init__(self, job, folder, recorder):
        self.job, self.workspace, self.scratch, self.recorder = job, folder, folder, recorder
        self.tasks = []

    def prepare(self, config, devices):
        pass

    def coverage_directory(self, suite):
        return self.scratch

    @contextlib.asynccontextmanager
    async def gang(self, spec, lease):
        def hand_over(fds):
            parent, *ranks = (End(self.job, fd) for fd in fds[::2])
            self.tasks.append(asyncio.create_task(run_gang(self.job, parent, ranks, lease)))

        job = self.job
        beside = [other for other in job.gangs if any(device in lease.devices for device in other.devices)]
        assert all(other.id == lease.id and other.ports.master != lease.ports.master for other in beside)
        job.most_on_a_device = max(job.most_on_a_device, len(beside) + 1)
        job.gangs.append(lease)
        gang = Gang("gang", self.scratch / "gang", [NoLog()] * spec.processes, self.recorder.fault)
        try:
            await gang.start(hand_over, protocol.StartGang("", "", {}, [], ""))
            yield gang
        finally:
            await gang.stop()
            job.gangs.remove(lease)


def run(job, folder):
    """Run the job to its end, and return its result."""
    common = {"find_culprits": job.find_culprits, "timeout": TIMEOUT, "retries": job.retries}
    suites = [
        SuiteRun(name, Suite(script=name, nproc=[width or 1], **common), [name])
        for name, width in job.tests.items()
        if "::" not in name
    ]
    if any("::" in name for name in job.tests):
        config = Suite(pytest="", nproc=[1], spread=job.spread, share=job.share, **common)
        suites.append(SuiteRun("tests", config, []))
    request = Request(
        job=JobSpec(id="cpu", target="cpu"),
        backend=backends.load("cpu"),
        limit=job.devices,
        suites=suites,
        env={},
        known_failures=KnownFailures("cpu", job.known),
    )
    result = JobResult(job="cpu", target="cpu", backend="cpu", suites=[s.name for s in suites], collected={})
    recorder = ResultRecorder(result, lambda event: None, request.known_failures)
    env = {"ACCELCI_LOCK_DIR": str(folder / "leases")}
    host = Host(request.backend, env, job.devices, recorder.fault)

    async def main():
        dispatcher, launcher = Dispatcher(request, host, recorder), FakeLauncher(job, folder, recorder)
        dispatcher.start()
        await Executor(dispatcher, host, LeaseQueue(env, 60, print), launcher, [], lambda: None).run()
        await asyncio.gather(*launcher.tasks)

    selector = JumpingSelector()
    with contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop:
        loop.time = lambda: selector.now
        loop.run_until_complete(main())
    assert recorder.open_tests == []
    result.finished = True
    return result
