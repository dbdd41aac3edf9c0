"""Pairs the calls that a group's ranks have issued, in the order in which the collective library does."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from accelci.worker.call_records import POINT_TO_POINT, RECEIVE_ANY, SEND, Call

_AGREED_SHOWN = 3
_ANY = -1


@dataclass(eq=False, slots=True)
class Issued:
    """One rank's call, and whether its partners have issued theirs."""

    call: Call
    group: "Group"
    rank: int  # in the group
    is_matched: bool = False

    @property
    def world_rank(self) -> int:
        return self.group.members[self.rank]


class Mismatch(NamedTuple):
    """The first calls of a group that the library pairs although they differ."""

    group: "Group"
    what: str  # in which they differ
    calls: list[Issued]
    agreed: list[list[Issued]]  # the calls before them

    @property
    def at(self) -> float:
        return max(each.call.at for each in self.calls)


def difference(first: Issued, second: Issued) -> str:
    """Return what two ranks disagree about in calls that the library pairs; empty if nothing."""
    ours, theirs = first.call, second.call
    is_message = ours.name in POINT_TO_POINT
    if ours.name != theirs.name and not is_message:
        return "the collective"
    if ours.peer != theirs.peer and not is_message:
        return "the root"
    if ours.sizes != theirs.sizes or _shares_differ(first, second) or _shares_differ(second, first):
        return "the size"
    if ours.dtype != theirs.dtype and any(ours.sizes + ours.sends) and any(theirs.sizes + theirs.sends):
        return "the dtype"
    return (
        "the reduce op" if ours.reduce_op and theirs.reduce_op and ours.reduce_op != theirs.reduce_op else ""
    )


def _shares_differ(sender: Issued, receiver: Issued) -> bool:
    """In an all-to-all each pair of ranks has its own size."""
    return sender.call.sends[receiver.rank :][:1] != receiver.call.receives[sender.rank :][:1]


class _Sequence:
    """The collectives of one group on one backend, which pair by position. It owns the unmatched ones."""

    def __init__(self, size: int) -> None:
        self.pending: list[deque[Issued]] = [deque() for _ in range(size)]
        self.agreed: deque[list[Issued]] = deque(maxlen=_AGREED_SHOWN)

    def add(self, issued: Issued) -> list[Issued]:
        """Return the calls that have this one's position so far, this one among them."""
        position = len(self.pending[issued.rank])
        self.pending[issued.rank].append(issued)
        return [calls[position] for calls in self.pending if len(calls) > position]

    def close_first(self) -> None:
        self.agreed.append([calls.popleft() for calls in self.pending])
        for issued in self.agreed[-1]:
            issued.is_matched = True


class Group:
    """One process group, over all its ranks. It owns their unmatched calls, and its first mismatch."""

    def __init__(self, name: str, members: tuple[int, ...]) -> None:
        self.name = name
        self.members = members
        self.mismatch: Mismatch | None = None
        self.is_lost = False  # a call has raised, so the ranks' positions are no longer known
        self._sequences: dict[str, _Sequence] = {}
        self._mismatched_row: tuple[str, int] | None = None
        # By backend, destination and tag, then by source.
        self._sends: dict[tuple[str, int, int], dict[int, deque[Issued]]] = {}
        self._receives: dict[tuple[str, int, int], dict[int, deque[Issued]]] = {}
        self._guessed: set[tuple[str, int, int]] = set()

    def add(self, issued: Issued) -> None:
        if self.is_lost:
            return
        if issued.call.name in POINT_TO_POINT:
            self._add_message(issued)
        else:
            self._add_collective(issued)

    def note_return(self, issued: Issued) -> None:
        """Note that a wait for the call has ended. Where pairs are a guess, only that shows a partner."""
        if not issued.is_matched and issued.call.name in POINT_TO_POINT and _inbox(issued) in self._guessed:
            issued.is_matched = True
            for calls in (
                (self._sends if issued.call.name == SEND else self._receives).get(_inbox(issued), {}).values()
            ):
                if issued in calls:
                    calls.remove(issued)

    def unmatched(self) -> Iterator[Issued]:
        if not self.is_lost:
            yield from (
                issued for each in self._sequences.values() for calls in each.pending for issued in calls
            )
            inboxes = (*self._sends.values(), *self._receives.values())
            yield from (issued for inbox in inboxes for calls in inbox.values() for issued in calls)

    def missing(self, issued: Issued) -> list[int]:
        """Return the world's ranks that an unmatched call needs: all of them, or one for `RECEIVE_ANY`."""
        if issued.call.name in POINT_TO_POINT:
            others = [rank for rank in range(len(self.members)) if rank != issued.rank]
            return [self.members[rank] for rank in others if issued.call.peer in (rank, _ANY)]
        pending = self._sequences[issued.call.backend].pending
        position = pending[issued.rank].index(issued)
        return [self.members[rank] for rank, calls in enumerate(pending) if len(calls) <= position]

    def agreed(self, backend: str) -> list[list[Issued]]:
        sequence = self._sequences.get(backend)
        return list(sequence.agreed) if sequence else []

    def _add_collective(self, issued: Issued) -> None:
        backend = issued.call.backend
        if backend not in self._sequences:
            self._sequences[backend] = _Sequence(len(self.members))
        sequence = self._sequences[backend]
        position = len(sequence.pending[issued.rank])
        if self._mismatched_row and position > self._mismatched_row[1]:
            return  # nothing after a mismatch can be paired
        row = sequence.add(issued)
        differences = (difference(issued, other) for other in row if other is not issued)
        what = next(filter(None, differences), "")
        if self.mismatch and self._mismatched_row == (backend, position):
            self.mismatch = self.mismatch._replace(calls=row)
        elif what and (self.mismatch is None or self._mismatched_row):
            self.mismatch, self._mismatched_row = (
                Mismatch(self, what, row, list(sequence.agreed)),
                (backend, position),
            )
        elif len(row) == len(self.members) and position == 0:
            sequence.close_first()
            if self._mismatched_row and self._mismatched_row[0] == backend:
                self._mismatched_row = backend, self._mismatched_row[1] - 1

    def _add_message(self, issued: Issued) -> None:
        inbox, is_send = _inbox(issued), issued.call.name == SEND
        source = issued.rank if is_send else issued.call.peer
        if issued.call.name == RECEIVE_ANY:
            self._guessed.add(inbox)  # the library may have chosen another sender than we will
        own, others = (self._sends, self._receives) if is_send else (self._receives, self._sends)
        waiting = others.setdefault(inbox, {})
        sources = [source, _ANY] if is_send else list(waiting) if source == _ANY else [source]
        partner = next((waiting[each].popleft() for each in sources if waiting.get(each)), None)
        if partner is None:
            own.setdefault(inbox, {}).setdefault(source, deque()).append(issued)
            return
        issued.is_matched = partner.is_matched = True
        if inbox not in self._guessed and self.mismatch is None and (what := difference(issued, partner)):
            self.mismatch = Mismatch(self, what, [partner, issued], self.agreed(issued.call.backend))
        for table in (own, others):  # tags may never repeat
            if not any(table.get(inbox, {}).values()):
                table.pop(inbox, None)


def _inbox(issued: Issued) -> tuple[str, int, int]:
    call = issued.call
    return call.backend, call.peer if call.name == SEND else issued.rank, call.tag
