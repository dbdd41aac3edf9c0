"""Pairs the calls that a group's ranks have issued, in the order in which the collective library does."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from accelci.worker.call_records import POINT_TO_POINT, RECEIVE, RECEIVE_ANY, SEND, Call

_AGREED_SHOWN = 3
_ANY = -1
# Differences that make no library wait, so no time-out follows from them.
DTYPE, REDUCE_OP = "the dtype", "the reduce op"

_Inbox = tuple[str, int, int]  # the backend, destination and tag of a message
_Content = tuple[tuple[int, ...], str]  # its sizes and dtype


@dataclass(eq=False, slots=True)
class Issued:
    """One rank's call, and whether its partners have issued theirs."""

    call: Call
    group: "Group"
    rank: int  # in the group
    is_matched: bool = False
    has_returned: bool = False  # its wait has ended without an error
    was_refused: bool = False  # it raised as it was issued

    @property
    def world_rank(self) -> int:
        return self.group.members[self.rank]


class Mismatch(NamedTuple):
    """The first calls of a group that the library pairs although they differ."""

    group: "Group"
    what: str  # in which they differ
    calls: list[Issued]
    agreed: list[list[Issued]]  # the calls before them
    at: float  # when the first two calls that differ had been issued


def difference(first: Issued, second: Issued) -> str:
    """Return what two ranks disagree about in calls that the library pairs; empty if nothing."""
    ours, theirs = first.call, second.call
    is_message = ours.name in POINT_TO_POINT
    if _operation(ours) != _operation(theirs) and not is_message:
        return "the collective"
    if ours.peer != theirs.peer and not is_message:
        return "the root"
    if ours.sizes != theirs.sizes or _shares_differ(first, second) or _shares_differ(second, first):
        return "the size"
    if ours.dtype != theirs.dtype and any(ours.sizes + ours.sends) and any(theirs.sizes + theirs.sends):
        return DTYPE
    return REDUCE_OP if ours.reduce_op and theirs.reduce_op and ours.reduce_op != theirs.reduce_op else ""


def _operation(call: Call) -> str:
    """Return a call's name, without `_coalesced` if it has one tensor.

    Compiled code issues that form even then.
    """
    return call.name.removesuffix("_coalesced") if len(call.sizes) == 1 else call.name


def _shares_differ(sender: Issued, receiver: Issued) -> bool:
    """Whether two ranks of an all-to-all disagree about the size that one sends to the other."""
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


class _Pool:
    """The messages to one inbox, while a receive from any rank makes it unknown which send pairs with which.

    It owns their counts, which hold whatever the library has chosen, and the calls that have not returned.
    """

    def __init__(self) -> None:
        self.open: dict[Issued, None] = {}  # in the order of issue
        self._surplus: Counter[_Content] = Counter()  # of sends over receives
        self._examples: dict[tuple[_Content, bool], Issued] = {}  # by whether it is a send

    def add(self, issued: Issued) -> None:
        call = issued.call
        content = call.sizes, call.dtype if any(call.sizes) else ""
        self.open[issued] = None
        self._surplus[content] += 1 if call.name == SEND else -1
        self._examples[content, call.name == SEND] = issued

    @property
    def is_paired(self) -> bool:
        """Whether every call has a partner for sure. An open receive from one given rank may lack one."""
        return self._surplus.total() == 0 and not any(each.call.name == RECEIVE for each in self.open)

    def unmatched(self) -> list[Issued]:
        """Return as many calls as must lack a partner.

        It prefers a receive from any rank, which blames fewest ranks.
        """
        surplus = self._surplus.total()
        names = (SEND,) if surplus > 0 else (RECEIVE_ANY, RECEIVE)
        return [each for name in names for each in reversed(self.open) if each.call.name == name][
            : abs(surplus)
        ]

    def differing(self) -> list[Issued]:
        """Return a send and a receive whose contents differ however the pool is paired.

        Call once it is paired.
        """
        sends = [self._examples[content, True] for content in +self._surplus]
        return sends[:1] + [self._examples[content, False] for content in -self._surplus][:1]


class Group:
    """One process group, over all its ranks. It owns their unmatched calls, and its first mismatch."""

    def __init__(self, name: str, members: tuple[int, ...]) -> None:
        self.name = name
        self.members = members
        self.mismatch: Mismatch | None = None
        self.has_failed = False  # a wait has raised, or two threads have raced to issue their calls
        self._refused: list[Issued] = []  # calls refused on one rank, and not yet on every other
        self._sequences: dict[str, _Sequence] = {}
        self._mismatched_row: tuple[str, int] | None = None
        self._sends: dict[_Inbox, dict[int, deque[Issued]]] = {}  # then by source
        self._receives: dict[_Inbox, dict[int, deque[Issued]]] = {}
        self._pools: dict[_Inbox, _Pool] = {}

    @property
    def is_lost(self) -> bool:
        """Whether the ranks' positions are not known."""
        return self.has_failed or bool(self._refused)

    def add(self, issued: Issued) -> None:
        if self.has_failed:
            return
        if issued.call.name in POINT_TO_POINT:
            self._add_message(issued)
        else:
            self._add_collective(issued)

    def note_refusal(self, issued: Issued) -> None:
        """Note that a call raised as it was issued. If it does so on every rank, they stay in step."""
        issued.was_refused = True
        self._refused.append(issued)
        for row in self.agreed(issued.call.backend):
            if issued in row and all(each.was_refused for each in row):
                self._refused = [each for each in self._refused if each not in row]

    def note_return(self, issued: Issued) -> None:
        """Note that a wait for the call has ended. In a pool, only that shows that it has a partner."""
        issued.has_returned = True
        if (pool := self._pools.get(_inbox(issued))) and issued in pool.open:
            issued.is_matched = True
            del pool.open[issued]
            self._close_if_paired(_inbox(issued))

    def unmatched(self) -> Iterator[Issued]:
        if not self.is_lost:
            yield from (
                issued for each in self._sequences.values() for calls in each.pending for issued in calls
            )
            inboxes = (*self._sends.values(), *self._receives.values())
            yield from (issued for inbox in inboxes for calls in inbox.values() for issued in calls)
            yield from (issued for pool in self._pools.values() for issued in pool.unmatched())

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
            at = self.mismatch.at if self.mismatch else issued.call.at
            self.mismatch = Mismatch(self, what, row, list(sequence.agreed), at)
            self._mismatched_row = backend, position
        elif len(row) == len(self.members) and position == 0:
            sequence.close_first()
            if self._mismatched_row and self._mismatched_row[0] == backend:
                self._mismatched_row = backend, self._mismatched_row[1] - 1

    def _add_message(self, issued: Issued) -> None:
        inbox, is_send = _inbox(issued), issued.call.name == SEND
        if issued.call.name == RECEIVE_ANY and inbox not in self._pools:
            self._open_pool(inbox)
        if pool := self._pools.get(inbox):
            pool.add(issued)
            self._close_if_paired(inbox)
            return
        source = issued.rank if is_send else issued.call.peer
        own, others = (self._sends, self._receives) if is_send else (self._receives, self._sends)
        if not (waiting := others.get(inbox, {}).get(source)):
            own.setdefault(inbox, {}).setdefault(source, deque()).append(issued)
            return
        partner = waiting.popleft()
        issued.is_matched = partner.is_matched = True
        self._compare_messages(partner, issued)
        if not any(others[inbox].values()):  # tags may never repeat
            del others[inbox]

    def _open_pool(self, inbox: _Inbox) -> None:
        pool = self._pools[inbox] = _Pool()
        for calls in (*self._sends.pop(inbox, {}).values(), *self._receives.pop(inbox, {}).values()):
            for issued in calls:
                pool.add(issued)

    def _close_if_paired(self, inbox: _Inbox) -> None:
        if (pool := self._pools[inbox]).is_paired:
            del self._pools[inbox]
            for issued in pool.open:
                issued.is_matched = True
            if calls := pool.differing():
                self._compare_messages(*calls)

    def _compare_messages(self, first: Issued, second: Issued) -> None:
        if self.mismatch is None and (what := difference(first, second)):
            at = max(first.call.at, second.call.at)
            self.mismatch = Mismatch(self, what, [first, second], self.agreed(first.call.backend), at)


def _inbox(issued: Issued) -> _Inbox:
    call = issued.call
    return call.backend, call.peer if call.name == SEND else issued.rank, call.tag
