"""Watches a gang's collectives, to end a deadlocked phase and to check the calls of a finished one."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from accelci.execution.collectives import faults, wording
from accelci.execution.collectives.history import World
from accelci.execution.collectives.matching import Issued
from accelci.execution.diagnosis.tracking import Aborted, MergedOutcome, Tracker
from accelci.execution.gangs.gang import Gang
from accelci.execution.waiting import now
from accelci.results import FAILING, Failure, FailureKind, Outcome
from accelci.worker.protocol import Activity, ListActivity, ProcessActivity
from accelci.worker.unpatched import Real

_INTERVAL_SECONDS = 0.25
# How long the logs must be silent before we look at the processes, and the time between our two looks.
_QUIET_SECONDS = 0.75
_LOOK_SECONDS = 1.0
_PROMPT_SECONDS = 3.0  # for this long, one look follows the other at once
_THREAD_GRACE_SECONDS = 1.0


class CollectiveWatch:
    """The monitor of one gang's call logs. It owns the knowledge of when they last changed."""

    def __init__(self, gang: Gang, workspace: Path) -> None:
        self.rank_pids: dict[int, int] = {}  # of ranks that will run further tests
        self._gang = gang
        self._logs = gang.call_logs
        self._history = gang.call_logs.history
        self._workspace = workspace
        self._changes = 0
        self._changed_at = now()

    async def monitor(self, current: Callable[[], Tracker | None]) -> None:
        """Run until cancelled. `current` gives the phase that the gang is in."""
        quiet_enough = _QUIET_SECONDS
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            self._read()
            if now() - self._changed_at < _QUIET_SECONDS:
                quiet_enough = _QUIET_SECONDS
            tracker = current()
            if not tracker or tracker.is_troubled or now() - self._changed_at < quiet_enough:
                continue
            changes, finished = self._changes, set(tracker.done_with_calls)
            is_suspect, failure = await self._find_fault(finished)
            self._read()
            if (
                failure
                and changes == self._changes
                and current() is tracker
                and not (tracker.is_troubled or tracker.over)
            ):
                self._gang.abort(Aborted(Outcome.FAILED, failure))
            elif is_suspect:  # each check signals the processes, so check ever less often in a long wait
                quiet_enough = 2 * (now() - self._changed_at) - _PROMPT_SECONDS

    def judge(self, merged: MergedOutcome, first_trouble: float) -> MergedOutcome:
        """Add a mismatch to the outcome of a phase that has ended, unless it only follows from an error."""
        self._read()
        mismatches = [(world, each) for world, each in self._history.mismatches() if each.at <= first_trouble]
        self._history.close_test()
        if merged.outcome in FAILING:
            is_named = any(f.kind in (FailureKind.MISMATCH, FailureKind.DEADLOCK) for f in merged.failures)
            causes = [] if is_named else [each for _, each in mismatches]
        elif merged.outcome in (Outcome.PASSED, Outcome.FLAKY, Outcome.SKIPPED):
            causes = [each for world, each in mismatches if faults.passed_in_silence(world, each)]
        else:
            causes = []
        if not causes:
            return merged
        first = wording.describe_mismatch(min(causes, key=lambda each: each.at), self._workspace)
        others = [failure for failure in merged.failures if failure.kind is not FailureKind.LEFTOVER]
        others = others if merged.outcome in FAILING else []
        return merged._replace(outcome=Outcome.FAILED, failures=(first, *others), reason="")

    async def leftovers(self, threaded: Collection[int]) -> Failure | None:
        """Describe what a test that has ended left unmatched. `threaded` are ranks with further threads."""
        pids = [self.rank_pids[rank] for rank in threaded]
        deadline = now() + _THREAD_GRACE_SECONDS * bool(pids)  # such a thread may be about to answer
        while calls := _left_over(self._own_worlds(), pids):
            if now() >= deadline:
                return wording.describe_leftovers(calls, self._workspace)
            await asyncio.sleep(_THREAD_GRACE_SECONDS / 20)
            self._read()
        return None

    def leftovers_at_exit(self) -> Failure | None:
        """Describe what the main threads of a script's ranks have left unmatched. Call before `judge`."""
        self._read()
        worlds = self._history.worlds()
        if [world.size for world in worlds] != [self._gang.size]:  # it has started further ranks, or again
            return None
        calls = _left_over(worlds, [process.pid for process in worlds[0].processes.values()])
        return wording.describe_leftovers(calls, self._workspace) if calls else None

    def ranks_awaiting(self, finished: Collection[int]) -> set[int]:
        """Return the gang's ranks that have issued a call which needs one of the `finished` ones."""
        self._read()
        rank_of = {pid: rank for rank, pid in self.rank_pids.items()}
        return {
            rank_of[world.processes[issued.world_rank].pid]
            for world in self._own_worlds()
            for issued in faults.abandoned(world, self._in_world(world, finished))
        }

    def _in_world(self, world: World, ranks: Collection[int]) -> set[int]:
        """Return the world's numbers for these ranks of the gang."""
        pids = {self.rank_pids[rank] for rank in ranks if rank in self.rank_pids}
        return {rank for rank, process in world.processes.items() if process.pid in pids}

    @property
    def has_broken_group(self) -> bool:
        """Whether the ranks share a group that a later test could not rely on."""
        return any(
            group.is_lost or group.mismatch or any(group.unmatched())
            for world in self._own_worlds()
            for group in world.groups.values()
        )

    def _read(self) -> None:
        if self._logs.read() or self._gang.debuggers.is_stopped:  # a rank at a prompt is not stuck
            self._changes += 1
            self._changed_at = now()

    def _own_worlds(self) -> list[World]:
        return [world for world in self._history.worlds() if self._is_own(world)]

    def _is_own(self, world: World) -> bool:
        """Whether the gang's own ranks are this world, now."""
        return all(p.world is world and p.pid in self.rank_pids.values() for p in world.processes.values())

    async def _find_fault(self, finished_ranks: set[int]) -> tuple[bool, Failure | None]:
        """Return whether the logs looked suspect, and the fault if the processes confirm one."""
        for world, mismatch in self._history.mismatches():
            if faults.is_fatal(world, mismatch):
                await asyncio.sleep(_LOOK_SECONDS)  # the library may yet raise an error that the test expects
                self._read()
                is_fatal = faults.is_fatal(world, mismatch)
                return True, wording.describe_mismatch(mismatch, self._workspace) if is_fatal else None
        is_suspect = False
        for world in self._history.worlds():
            finished = self._in_world(world, finished_ranks)
            is_stuck = not world.is_over and faults.seems_stuck(world, finished)
            abandoned = faults.abandoned(world, finished) if finished and self._is_own(world) else []
            if is_stuck or abandoned:
                is_suspect = True
                if failure := await self._confirm(world, finished, is_stuck, abandoned):
                    return True, failure
        return is_suspect, None

    async def _confirm(
        self, world: World, finished: set[int], is_stuck: bool, abandoned: list[Issued]
    ) -> Failure | None:
        changes, before = self._changes, await self._activity()
        await asyncio.sleep(_LOOK_SECONDS)
        after = await self._activity()
        self._read()
        alive = {rank: process for rank, process in world.processes.items() if not process.has_exited}
        is_stuck = is_stuck and all(
            faults.is_idle(each, before.get(each.pid), after.get(each.pid), _LOOK_SECONDS)
            for rank, each in alive.items()
            if rank not in finished
        )
        # Asking for stacks would wake a rank that the user has stopped.
        if changes != self._changes or not (is_stuck or abandoned):
            return None
        stacks = {process.pid: process for process in await self._gang.stacks()}
        if changes != self._changes:
            return None
        held = {
            rank for rank, each in alive.items() if faults.has_no_free_thread(each, stacks, rank in finished)
        }
        if is_stuck and held == alive.keys():
            return wording.describe_deadlock(world, self._workspace)
        return (
            wording.describe_leftovers(abandoned, self._workspace) if abandoned and held >= finished else None
        )

    async def _activity(self) -> dict[int, ProcessActivity]:
        answer = await self._gang.ask(ListActivity(), Activity)
        return {process.pid: process for process in answer.processes} if answer else {}


def _left_over(worlds: Iterable[World], threaded: Collection[int]) -> list[Issued]:
    return [call for world in worlds for call in faults.left_over(world, threaded, Real.monotonic())]
