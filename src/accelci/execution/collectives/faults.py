"""Decides whether the ranks' calls show a fault. A doubtful case is none, since a false alarm is worse."""

import re
from collections.abc import Collection, Mapping
from itertools import takewhile

from accelci.execution.collectives.history import Process, World
from accelci.execution.collectives.matching import DTYPE, REDUCE_OP, Issued, Mismatch
from accelci.execution.diagnosis.hangs import Stack, parse_dump
from accelci.worker.call_records import RECEIVE_ANY
from accelci.worker.protocol import ProcessActivity, ProcessStack

# A test may count on a time-out that is this short, and expect its error.
_SHORT_TIMEOUT_SECONDS = 120.0
_BUSY_SHARE = 0.15  # of a core. gloo's idle threads use about a hundredth.

# Where torch waits, in C++, for a collective that it has issued there.
_NATIVE_WAIT = re.compile(
    r"/torch/(nn/parallel/distributed|autograd/(graph|__init__)|distributed/.*|futures/.*)\.py$"
)
# Threads that run none of the user's code until another thread gives them some.
_HELPER_THREAD = re.compile(
    r"/(tqdm/_monitor|multiprocessing/queues|torch/utils/data/_utils/pin_memory|pytest_rerunfailures"
    r"|torch/_inductor/compile_worker/\w+)\.py$"
)
_IDLE_IN = {("thread.py", "_worker"), ("channel.py", "receive")}
_LISTENER = "_event_listener"  # of torch's MultiProcessTestCase


def passed_in_silence(world: World, mismatch: Mismatch) -> bool:
    """Whether the library ran mismatched calls without an error.

    A test that passed then cannot have been expecting the mismatch.
    """
    if len(mismatch.calls) > 1 and all(each.has_returned for each in mismatch.calls):
        return True
    waited_for = [wait.issued for process in world.processes.values() for wait in process.waits.values()]
    if mismatch.group.is_lost or any(issued in waited_for for issued in mismatch.calls):
        return False
    unseen_time_out = any(each.call.is_native and _may_time_out(each.call.timeout) for each in mismatch.calls)
    return mismatch.what in (DTYPE, REDUCE_OP) or not unseen_time_out


def is_fatal(world: World, mismatch: Mismatch) -> bool:
    """Whether a mismatch fails its test whatever follows, since the test cannot be expecting an error."""
    return not mismatch.group.is_lost and not any(
        _may_time_out(each.call.timeout) or world.processes[each.world_rank].has_exited
        for each in mismatch.calls
    )


def left_over(world: World, threaded: Collection[int], now: float = 0.0) -> list[Issued]:
    """Return the unmatched calls of a finished test, except those that may have timed out by `now`.

    In the `threaded` pids, only the main thread's count.
    """
    return [
        issued
        for group in world.groups.values()
        for issued in group.unmatched()
        if (pid := world.processes[issued.world_rank].pid) not in threaded or issued.call.thread == pid
        if not (_may_time_out(issued.call.timeout) and issued.call.at + issued.call.timeout <= now)
    ]


def abandoned(world: World, finished: Collection[int]) -> list[Issued]:
    """Return the unmatched calls that need one of these ranks, which have finished the test."""

    def needs_finished(issued: Issued) -> bool:
        is_finished = [rank in finished for rank in issued.group.missing(issued)]
        return all(is_finished) if issued.call.name == RECEIVE_ANY else any(is_finished)

    pids = [process.pid for process in world.processes.values()]
    waits = [wait for process in world.processes.values() for wait in process.waits.values()]
    if any(_may_time_out(wait.timeout) for wait in waits):
        return []
    calls = left_over(world, pids)
    return [each for each in calls[:100] if not _may_time_out(each.call.timeout) and needs_finished(each)]


def blocking_calls(process: Process) -> list[Issued]:
    """Return the unmatched calls that a process waits for, or may wait for in C++.

    Returns none if any of its waits can end.
    """
    if process.waits:
        calls = [wait.issued for wait in process.waits.values() if not _may_time_out(wait.timeout)]
        calls += [None] * (len(process.waits) - len(calls))
    elif (last := process.last) and last.call.is_native and not _may_time_out(last.call.timeout):
        calls = [last]
    else:
        return []
    blocked = [call for call in calls if call and not call.is_matched and not call.group.is_lost]
    return blocked if len(blocked) == len(calls) else []


def seems_stuck(world: World, finished: Collection[int]) -> bool:
    """Whether, by the logs alone, some rank is blocked and every other is blocked too, or has finished."""
    remaining = [p for rank, p in world.processes.items() if rank not in finished and not p.has_exited]
    return bool(remaining) and all(
        process.world is world and blocking_calls(process) for process in remaining
    )


def is_idle(
    process: Process, before: ProcessActivity | None, after: ProcessActivity | None, seconds: float
) -> bool:
    """Whether a blocked process has slept between two samples of its activity.

    One that waits for a device may spin.
    """
    calls = blocking_calls(process)
    if process.waits and all(issued.call.on_device for issued in calls):
        return True
    if before is None or after is None or after.cpu_seconds - before.cpu_seconds > _BUSY_SHARE * seconds:
        return False
    threads = set(process.waits) or {issued.call.thread for issued in calls}
    return threads.isdisjoint(before.awake_threads) and threads.isdisjoint(after.awake_threads)


def has_no_free_thread(process: Process, stacks: Mapping[int, ProcessStack], is_finished: bool) -> bool:
    """Whether each Python thread of a process is in a logged wait, in torch's own wait, or idle."""
    dump = stacks.get(process.pid)
    if dump is None or dump.stopped or not (threads := parse_dump(dump.dump)):
        return False
    others = [stack for stack in threads if not _is_idle_thread(stack)]
    waiting = [stack for stack in others if _is_in_logged_wait(stack)]
    if is_finished:
        return not others
    if process.waits:
        blocked = process.waits.keys() | process.joins.keys()
        return len(others) == len(waiting) == len(blocked) and blocked.issuperset(process.joins.values())
    return len(others) == 1 and _is_in_native_wait(others[0])


def _is_in_native_wait(stack: Stack) -> bool:
    in_torch = takewhile(lambda frame: "/torch/" in frame.path, reversed(stack))
    # The functional collectives, which DTensor uses, wait in an operator.
    return bool(_NATIVE_WAIT.search(stack[-1].path)) or any(f.function == "wait_tensor" for f in in_torch)


def _is_in_logged_wait(stack: Stack) -> bool:
    return any(f.function == "_waiting" and f.path.endswith("/accelci/worker/call_log.py") for f in stack)


def _is_idle_thread(stack: Stack) -> bool:
    innermost = stack[-1]
    if (innermost.path.rpartition("/")[2], innermost.function) in _IDLE_IN:
        return True
    entry = next((frame for frame in stack if not frame.path.endswith("/threading.py")), innermost)
    return stack[0].path.endswith("/threading.py") and bool(
        _HELPER_THREAD.search(entry.path) or entry.function == _LISTENER
    )


def _may_time_out(timeout: float) -> bool:
    return timeout <= _SHORT_TIMEOUT_SECONDS
