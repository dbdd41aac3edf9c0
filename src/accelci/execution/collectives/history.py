"""Puts the call logs of a gang's processes together into worlds and groups."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.execution.collectives.matching import Group, Issued, Mismatch
from accelci.worker.call_records import (
    Call,
    CallRefused,
    GroupCreated,
    Record,
    TrackLost,
    WaitEnded,
    WaitStarted,
)

_MAX_UNAWAITED = 1024


class Wait(NamedTuple):
    """What a thread waits for."""

    issued: Issued | None  # None if it is not known
    timeout: float


@dataclass(eq=False)
class Process:
    """What one process's log has said so far."""

    pid: int = 0
    world: "World | None" = None  # the one that it joined last
    rank: int = 0  # in that world
    # Each group by this process's own number for it, with the process's rank in that group.
    groups: dict[int, tuple[Group, int]] = field(default_factory=dict)
    unawaited: dict[int, Issued] = field(default_factory=dict)  # by number
    waits: dict[int, Wait] = field(default_factory=dict)  # by thread
    joins: dict[int, int] = field(default_factory=dict)  # by thread, the one whose end it waits for
    last: Issued | None = None
    has_exited: bool = False


@dataclass(eq=False)
class World:
    """One default process group, and the groups that were made within it."""

    address: str
    size: int
    processes: dict[int, Process] = field(default_factory=dict)  # by rank
    groups: dict[tuple[str, tuple[int, ...], int], Group] = field(default_factory=dict)
    # Counted by rank, name and members, since a name can be reused.
    creations: Counter[tuple[int, str, tuple[int, ...]]] = field(default_factory=Counter)

    @property
    def is_over(self) -> bool:
        return all(process.has_exited or process.world is not self for process in self.processes.values())


class CallHistory:
    """All that a gang's call logs have said. It owns the processes and worlds that may still matter."""

    def __init__(self) -> None:
        self._processes: dict[str, Process] = {}  # by log
        self._worlds: list[World] = []
        self._judged: set[Group] = set()

    @property
    def ranks_by_pid(self) -> dict[int, int]:
        return {
            each.pid: each.rank for each in self._processes.values() if each.world and each.world.size > 1
        }

    def worlds(self) -> list[World]:
        """Return the worlds whose ranks are known for sure.

        Successive worlds may share an address. While one of them lacks a rank, it is not certain which
        process belongs to which.
        """
        doubtful = {world.address for world in self._worlds if len(world.processes) < world.size}
        return [world for world in self._worlds if world.address not in doubtful]

    def mismatches(self) -> Iterator[tuple[World, Mismatch]]:
        """Yield the mismatches that were not already attributed to an earlier test."""
        for world in self.worlds():
            for group in world.groups.values():
                if group.mismatch and group not in self._judged:
                    yield world, group.mismatch

    def close_test(self) -> None:
        """Note that the mismatches so far are judged, and forget the worlds that are over."""
        self._worlds = [world for world in self._worlds if not world.is_over]
        self._judged = {group for world in self._worlds for group in world.groups.values() if group.mismatch}

    def exited(self, log: str) -> None:
        if process := self._processes.pop(log, None):
            process.has_exited = True

    def lose(self, log: str) -> None:
        """Stop judging anything that needs a process's calls, since its log is incomplete."""
        process = self._processes.get(log)
        if process and process.world:
            process.world.size += 1  # so that the world is never complete, and never judged

    def note(self, log: str, record: Record) -> None:
        """Take in a record. Those of all logs must come in the order of their times."""
        process = self._processes.get(log) or self._processes.setdefault(log, Process())
        match record:
            case Call() if record.group in process.groups:
                _note_call(process, record)
            case WaitStarted() if record.joined:
                process.joins[record.thread] = record.joined
            case WaitStarted():
                _note_wait(process, record)
            case WaitEnded() if record.thread in process.joins:
                del process.joins[record.thread]
            case WaitEnded():
                issued = process.waits.pop(record.thread, Wait(None, 0)).issued
                if issued and record.failed:
                    issued.group.has_failed = True
                elif issued:
                    issued.group.note_return(issued)
            case GroupCreated():
                self._note_group(process, record)
            case CallRefused() if process.last and process.last.call.number == record.number:
                process.last.group.note_refusal(process.last)
            case TrackLost() | CallRefused() if record.group in process.groups:
                process.groups[record.group][0].has_failed = True
            case TrackLost(group=0):
                self.lose(log)

    def _note_group(self, process: Process, created: GroupCreated) -> None:
        if created.address:
            process.pid, process.rank, process.groups = created.pid, created.rank, {}
            process.world = self._world_for(created)
            process.world.processes[created.rank] = process
        if (world := process.world) is None:  # a fork, whose default group is its parent's
            return
        name = "default" if created.address else created.name
        world.creations[process.rank, name, created.members] += 1
        key = name, created.members, world.creations[process.rank, name, created.members]
        process.groups[created.group] = (
            world.groups.setdefault(key, Group(name, created.members)),
            created.rank,
        )

    def _world_for(self, created: GroupCreated) -> World:
        size = len(created.members)
        alike = (world for world in self._worlds if (world.address, world.size) == (created.address, size))
        # With no rendezvous to hold it back, one rank can be several worlds ahead of another.
        world = next(
            (world for world in alike if created.rank not in world.processes and not world.is_over), None
        )
        if world is None:
            self._worlds.append(world := World(created.address, size))
        return world


def _note_call(process: Process, call: Call) -> None:
    group, rank = process.groups[call.group]
    issued = process.last = Issued(call, group, rank)
    group.add(issued)
    if not call.is_native:
        process.unawaited[call.number] = issued
        if len(process.unawaited) > _MAX_UNAWAITED:
            del process.unawaited[next(iter(process.unawaited))]


def _note_wait(process: Process, wait: WaitStarted) -> None:
    issued = process.unawaited.pop(wait.number, None)
    if not wait.number and process.last and process.last.call.is_native:
        issued = process.last  # a direct call of the group's method
    process.waits[wait.thread] = Wait(issued, wait.timeout or (issued.call.timeout if issued else 0.0))
