"""Decides what runs next on a host's devices. Pure: callers pass the time.

Work waits in lanes: one gang can run anything in its lane. Wide lanes go first, since narrow work fills
any gap that they leave, and within a width long work goes first. Narrower work may use devices that the
first lane is waiting for only if that cannot delay it. Where a lane lets its gangs share devices, they do so
once no free ones are left.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")  # what a lane's gangs are
W = TypeVar("W")  # what a unit holds

# Stands in for a duration until the lane has measured one.
_GUESS_SECONDS = 1.0
_START_SECONDS = 0.2
# How long a lane's first gang works alone to show whether its units are short.
_TRIAL_SECONDS = 0.15
# A start that takes longer is waiting for something other than a core.
_CPU_BOUND_START_SECONDS = 5.0
# A unit that takes less is mostly pytest's own work, so only more cores can speed it up.
_CPU_BOUND_UNIT_SECONDS = 0.004
# Work counts as critical once it takes this share of the time that is left. It is under 1, because the next
# chance to start a unit may come too late.
_CRITICAL_SHARE = 0.7


@dataclass(eq=False, slots=True)
class Unit(Generic[W]):
    """Work that one gang does without a break."""

    work: W
    seconds: float | None = None  # recorded earlier


class Quota(NamedTuple):
    """The most gangs that all lanes with this quota may have among them."""

    name: str
    gangs: int


@dataclass(eq=False)
class Lane(Generic[K, W]):
    """The waiting work for one kind of gang, and what has been measured of it."""

    key: K
    width: int
    reusable: bool = True  # a gang may take further units
    scouts: bool = False  # its gangs collect, which reveals more work, so it goes first
    turns: frozenset[str] = frozenset()  # of all lanes that share a turn, one gang runs at a time
    longest_first: bool = True  # otherwise its groups start in the order in which they were added
    share: int = 1  # gangs that may use the same devices
    quota: Quota | None = None
    start_seconds: float = _START_SECONDS
    seats: list["Seat[K, W]"] = field(default_factory=list)
    pending: int = 0
    _groups: list[tuple[float, int, deque[Unit[W]]]] = field(default_factory=list)
    _known_seconds: float = 0.0
    _unknown: int = 0
    _done: int = 0
    _done_seconds: float = 0.0
    _first_ready: float | None = None

    def guess(self, now: float) -> float:
        """The length of a unit that has no record, from the lane's other units."""
        running = [now - seat.since for seat in self.seats if seat.unit and seat.ready]
        if not self._done:
            return max([_GUESS_SECONDS, *running])
        return max(
            self._done_seconds / self._done, (self._done_seconds + sum(running)) / (self._done + len(running))
        )

    def pending_seconds(self, now: float) -> float:
        return self._known_seconds + (self._unknown * self.guess(now) if self._unknown else 0)

    def head(self, seat: "Seat[K, W] | None" = None) -> Unit[W]:
        return self._group(seat)[0]

    def _group(self, seat: "Seat[K, W] | None") -> deque[Unit[W]]:
        """Return the group of units to take from next.

        A gang stays with its own, whose fixtures it has set up.
        """
        if seat and seat.lane is self and seat.group:
            return seat.group
        while True:
            rank, order, group = self._groups[0]
            if not group:
                heapq.heappop(self._groups)
            elif rank < (fresh := self._rank(group)):
                heapq.heapreplace(self._groups, (fresh, order, group))
            else:
                return group

    def _rank(self, group: deque[Unit[W]]) -> float:
        seconds = group[0].seconds
        return -(_GUESS_SECONDS if seconds is None else seconds) if self.longest_first else 0

    def _count(self, unit: Unit[W], sign: int) -> None:
        self.pending += sign
        if unit.seconds is None:
            self._unknown += sign
        else:
            self._known_seconds += sign * unit.seconds


@dataclass(eq=False)
class Hold(Generic[K, W]):
    """The devices of one lease, and the gangs that use them."""

    width: int
    seats: list["Seat[K, W]"] = field(default_factory=list)
    is_proven: bool = False  # a gang has started on them
    last_shared: float = -math.inf

    def was_shared(self, since: float) -> bool:
        return len(self.seats) > 1 or self.last_shared > since

    def time_left(self, now: float) -> float:
        return max(seat.time_left(now) for seat in self.seats)


@dataclass(eq=False)
class Seat(Generic[K, W]):
    """A gang, as the scheduler sees it."""

    lane: Lane[K, W]
    since: float
    hold: Hold[K, W]
    unit: Unit[W] | None = None  # None: it is leaving
    group: deque[Unit[W]] | None = None
    ready: bool = False

    def time_left(self, now: float) -> float:
        if self.unit is None:
            return 0.0
        elapsed = now - self.since - (0 if self.ready else self.lane.start_seconds)
        if self.unit.seconds is None:
            return max(self.lane.guess(now) - elapsed, elapsed)
        return abs(self.unit.seconds - elapsed)  # the longer it is overdue, the longer it may yet take


class Scheduler(Generic[K, W]):
    """Chooses the lane for each new gang, and the unit for each free one. It owns lanes, seats and holds."""

    def __init__(self, capacity: int, cores: int) -> None:
        self.capacity = capacity
        self.seats: list[Seat[K, W]] = []
        self.new_mask_seconds = 0.0  # that a gang on other devices adds to its lane's start
        self.postponed: set[int] = set()  # the widths that the host has no devices for yet
        self._holds: list[Hold[K, W]] = []
        self._cores = cores
        self._has_long_work = False  # beside which a needless start is cheap
        self._waiting: dict[Lane[K, W], None] = {}
        self._order = itertools.count()

    @property
    def waiting(self) -> list[Lane[K, W]]:
        return list(self._waiting)

    def add(self, lane: Lane[K, W], units: Iterable[Unit[W]], first: bool = False) -> None:
        """Add a group of units. They start in the order given."""
        group = deque(units)
        for unit in group:
            lane._count(unit, +1)
        if group:
            order = next(self._order)
            heapq.heappush(lane._groups, (lane._rank(group), -order if first else order, group))
            self._waiting[lane] = None

    def drop(self, lane: Lane[K, W]) -> Iterator[Unit[W]]:
        while lane.pending:
            yield self._take(lane, lane._group(None))

    def next_lane(self, now: float) -> Lane[K, W] | None:
        """The lane that should get a new gang now."""
        free = self._free()
        lane = self._choose(now, free, None) if free > 0 and self._waiting else None
        return None if lane is None or self._too_soon(lane, now) else lane

    def next_to_share(self, now: float) -> Seat[K, W] | None:
        """Choose a gang whose devices should get another gang of its lane now.

        Call once no free devices are left.
        """
        for lane in self._waiting:
            if lane.share == 1 or not lane.seats:
                continue
            seat = min(lane.seats, key=lambda seat: len(seat.hold.seats))
            has_room = seat.hold.is_proven and len(seat.hold.seats) < lane.share
            is_wanted = has_room and self._wants_gang(lane, now, None) and not self._too_soon(lane, now)
            if is_wanted and self._keeps_devices(seat, now):
                return seat
        return None

    def seat(self, lane: Lane[K, W], now: float, beside: Seat[K, W] | None = None) -> Seat[K, W]:
        """Count a new gang, and give it its first unit. It shares the devices of `beside`."""
        seat = Seat(lane, now, beside.hold if beside else Hold(lane.width))
        seat.hold.seats.append(seat)
        if not beside:
            self._holds.append(seat.hold)
        self._assign(seat)
        lane.seats.append(seat)
        self.seats.append(seat)
        return seat

    def share_less(self, seat: Seat[K, W]) -> None:
        """Lower how many gangs of this lane may share devices, to fewer than this gang has shared with."""
        seat.lane.share = max(1, min(seat.lane.share, len(seat.hold.seats)) - 1)

    def reseat(self, seat: Seat[K, W], lane: Lane[K, W]) -> None:
        """Move a gang that has no work to another lane of its width."""
        seat.lane.seats.remove(seat)
        lane.seats.append(seat)
        seat.lane, seat.unit, seat.group = lane, None, None

    def ready(self, seat: Seat[K, W], now: float) -> None:
        lane = seat.lane
        # A lane's first gang also waits for torch to be imported, so trust the fastest start.
        took = now - seat.since
        lane.start_seconds = took if lane._first_ready is None else min(took, lane.start_seconds)
        lane._first_ready = now if lane._first_ready is None else lane._first_ready
        seat.ready, seat.since, seat.hold.is_proven = True, now, True

    def advance(self, seat: Seat[K, W], now: float, may_stay: bool = True) -> Unit[W] | None:
        """Return the next unit for a gang that has finished one, or None if it should release its devices."""
        lane = seat.lane
        if seat.unit and seat.ready:
            self._has_long_work |= now - seat.since >= _GUESS_SECONDS
            lane._done += 1
            lane._done_seconds += now - seat.since
        seat.unit, seat.since = None, now
        if may_stay and lane.reusable and lane.pending and self._should_stay(seat, now):
            self._assign(seat)
        return seat.unit

    def release(self, seat: Seat[K, W], now: float = 0.0) -> None:
        seat.lane.seats.remove(seat)
        self.seats.remove(seat)
        seat.hold.seats.remove(seat)
        if seat.hold.seats:
            seat.hold.last_shared = now
        else:
            self._holds.remove(seat.hold)

    def _free(self) -> int:
        return self.capacity - sum(hold.width for hold in self._holds)

    def _assign(self, seat: Seat[K, W]) -> None:
        seat.group = seat.lane._group(seat)
        seat.unit = self._take(seat.lane, seat.group)

    def _take(self, lane: Lane[K, W], group: deque[Unit[W]]) -> Unit[W]:
        unit = group.popleft()
        lane._count(unit, -1)
        if not lane.pending:
            del self._waiting[lane]
        return unit

    def _should_stay(self, seat: Seat[K, W], now: float) -> bool:
        lane = seat.lane
        if lane.turns and any(s.unit and s.lane.turns & lane.turns for s in self.seats):
            return False
        return self._keeps_devices(seat, now)

    def _keeps_devices(self, seat: Seat[K, W], now: float) -> bool:
        """Whether the gang should keep its devices, because no other lane has a better claim to them."""
        lane = seat.lane
        # Work that takes less than a start is not worth coming back for.
        if len(self._waiting) == 1 or lane.pending_seconds(now) < lane.start_seconds:
            return True
        return self._choose(now, self._free() + lane.width, seat) is lane

    def _choose(self, now: float, free: int, resident: Seat[K, W] | None) -> Lane[K, W] | None:
        """Choose the lane that should get `free` devices.

        Those include the devices of the `resident` gang.
        """
        home = resident.lane if resident else None
        claims = [lane for lane in self._waiting if lane is home or self._wants_gang(lane, now, resident)]
        blocked: tuple[float, int] | None = None
        for lane in self._by_priority(claims, now, resident):
            if lane.width > free:
                blocked = blocked or self._reservation(lane.width, now, free, resident)
            elif home and lane is not home and lane.width <= free - home.width:
                continue  # it fits beside the resident gang, which therefore need not leave
            elif blocked is None or self._backfills(lane, resident, *blocked):
                return lane
        return None

    def _wants_gang(self, lane: Lane[K, W], now: float, resident: Seat[K, W] | None) -> bool:
        if lane.width in self.postponed:
            return False
        if lane.turns and any(seat.lane.turns & lane.turns for seat in self.seats if seat is not resident):
            return False
        others = (seat for seat in self.seats if seat is not resident)
        if lane.quota and sum(seat.lane.quota == lane.quota for seat in others) >= lane.quota.gangs:
            return False
        serving = [seat for seat in lane.seats if seat.unit]
        # A lane that shares has asked for many gangs, so only measured or recorded work argues against one.
        if not serving or not lane.reusable or (lane.share > 1 and lane._unknown and not lane._done):
            return True
        # Another gang must save more time than it takes to start.
        in_hand = sum(seat.time_left(now) - (0 if seat.ready else lane.start_seconds) for seat in serving)
        last_start = in_hand + lane.pending_seconds(now) * (1 - 1 / lane.pending)
        return last_start / len(serving) > lane.start_seconds + self.new_mask_seconds

    def _too_soon(self, lane: Lane[K, W], now: float) -> bool:
        """Whether it is too early to start another gang for the lane.

        With too few cores, starts only slow each other, so first see whether the work needs them.
        """
        on_trial = lane._first_ready is not None and now < lane._first_ready + _TRIAL_SECONDS
        if lane.share > 1:
            if lane.guess(now) < _CPU_BOUND_UNIT_SECONDS and len(lane.seats) >= self._cores:
                return True
            return bool(
                lane.reusable and lane._unknown and lane.seats and (on_trial or lane._first_ready is None)
            )
        starting = sum(
            seat.lane.width
            for seat in self.seats
            if seat.lane.reusable and not seat.ready and now - seat.since < _CPU_BOUND_START_SECONDS
        )
        if not lane.reusable or lane.width + max(lane.width, starting) <= self._cores:
            return False
        return bool(starting or (on_trial and lane._unknown and lane.seats and not self._has_long_work))

    def _by_priority(
        self, lanes: list[Lane[K, W]], now: float, resident: Seat[K, W] | None
    ) -> list[Lane[K, W]]:
        if len(lanes) < 2:
            return lanes
        area = sum(lane.pending_seconds(now) * lane.width / lane.share for lane in self._waiting)
        area += sum(hold.time_left(now) * hold.width for hold in self._holds)
        widest = max(lane.width for lane in lanes)

        def priority(lane: Lane[K, W]) -> tuple[bool, float, int, bool, float]:
            # Work that would outlast all the rest must start now, if it can run beside the widest lane.
            serial = lane.pending_seconds(now) if lane.turns else lane.head(resident).seconds or 0.0
            beside = lane.width == widest or lane.width + widest <= self.capacity
            critical = serial if beside and serial >= _CRITICAL_SHARE * area / self.capacity else 0.0
            at_home = resident is not None and lane is resident.lane
            return lane.scouts, critical, lane.width, at_home, serial

        return sorted(lanes, key=priority, reverse=True)

    def _reservation(
        self, width: int, now: float, free: int, resident: Seat[K, W] | None
    ) -> tuple[float, int]:
        """How long until `width` devices are free, and how many will be spare then."""
        wait = 0.0
        others = (hold for hold in self._holds if resident not in hold.seats)
        for hold in sorted(others, key=lambda hold: hold.time_left(now)):
            if free >= width:
                break
            free += hold.width
            wait = hold.time_left(now)
        return wait, free - width

    @staticmethod
    def _backfills(lane: Lane[K, W], resident: Seat[K, W] | None, wait: float, spare: int) -> bool:
        seconds = lane.head(resident).seconds
        start = 0 if resident and resident.lane is lane else lane.start_seconds
        return lane.width <= spare or (seconds is not None and start + seconds <= wait)
