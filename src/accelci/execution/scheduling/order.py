"""Which tests must keep pytest's order, and when recorded durations may change it. Pure."""

import heapq
from collections.abc import Iterable, Sequence

from accelci.results import file_of
from accelci.worker.protocol import Item

# A smaller gain is lost in the noise of starting a gang.
_MIN_GAIN_SECONDS = 0.25


def merge_orders(orders: Iterable[Iterable[str]]) -> list[str]:
    """Join lists of names. One that the earlier lists lack goes right after its predecessor in its own."""
    merged: list[str] = []
    for order in orders:
        known, previous = set(merged), ""
        inserts: dict[str, list[str]] = {"": []}
        for name in order:
            if name in known:
                previous = name
            else:
                inserts.setdefault(previous, []).append(name)
        merged = inserts[""] + [each for name in merged for each in (name, *inserts.get(name, ()))]
    return merged


class DeclaredOrder:
    """Joins tests into chains by the order keys that they share. It owns that union-find."""

    def __init__(self) -> None:
        self.splits_files = False  # otherwise a file's unmarked tests all join any chain that one is in
        self._parents: dict[str, str] = {}
        self._least: dict[str, str] = {}  # by root: the least name among its tests
        self._declared: set[str] = set()  # the roots that some marker has asked for

    def add(self, item: Item) -> None:
        roots = {self._root(key) for key in self._keys(item)}
        if not roots:
            return
        self._least.update({root: min(item.name, self._least.get(root, item.name)) for root in roots})
        least = min(roots, key=lambda root: (self._least[root], root))
        self._parents.update(dict.fromkeys(roots - {least}, least))
        if item.order_keys or not roots.isdisjoint(self._declared):
            self._declared.add(least)

    def chain_of(self, item: Item) -> str:
        """Return the least name in the item's chain, which no shuffle changes; empty if it is in none."""
        roots = (self._root(key) for key in self._keys(item))
        return next((self._least[root] for root in roots if root in self._declared), "")

    def _root(self, key: str) -> str:
        root = key
        while root in self._parents:
            root = self._parents[root]
        if root != key:
            self._parents[key] = root
        return root

    def _keys(self, item: Item) -> tuple[str, ...]:
        if item.nproc or self.splits_files:
            return item.order_keys
        return *item.order_keys, f"unmarked {file_of(item.name)}"


def longest_first_is_shorter(seconds: Sequence[float], gangs: int, is_alone: bool = True) -> bool:
    """Whether this many gangs finish the work sooner if they start with its longest parts."""
    if gangs > 1 and not is_alone:  # it gets an unknown share of the devices, and competes by its first part
        return max(seconds) - min(seconds) > _MIN_GAIN_SECONDS
    return _makespan(seconds, gangs) - _makespan(sorted(seconds, reverse=True), gangs) > _MIN_GAIN_SECONDS


def _makespan(seconds: Iterable[float], gangs: int) -> float:
    ends = [0.0] * max(1, gangs)
    for duration in seconds:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)
