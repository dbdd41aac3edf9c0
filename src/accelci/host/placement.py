"""Which devices a request gets. Pure."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from accelci.backends.model import Device, Pairing


def footprint(usable: Sequence[Device], count: int, pairing: Pairing) -> int | None:
    """How many devices a request for `count` ties up; None if it can never be met."""
    usable = _candidates(usable, count, pairing)
    if pairing.legal is None or count == 0:
        return count if count <= len(usable) else None
    keys = {device.key for device in usable}
    return min((len(s) for s in pairing.legal if len(s) >= count and keys.issuperset(s)), default=None)


def place(free: Sequence[Device], size: int, pairing: Pairing) -> list[Device] | None:
    """The best `size` of the free devices, in their order; None if no legal set is free."""
    if size == 0:
        return []
    keys = [device.key for device in _candidates(free, size, pairing)]
    available = set(keys)
    free_sets = [legal for legal in pairing.legal or () if available.issuperset(legal)]

    def score(option: Sequence[str]) -> tuple[int, int]:
        taken = set(option)
        widest_left = max((len(legal) for legal in free_sets if taken.isdisjoint(legal)), default=0)
        return widest_left, sum(_link(pairing, a, b) for a, b in combinations(option, 2))

    options = (
        _grown(keys, size, pairing) if pairing.legal is None else (s for s in free_sets if len(s) == size)
    )
    best = max(options, key=score, default=None)
    return None if best is None else [device for device in free if device.key in best]


def _candidates(devices: Sequence[Device], count: int, pairing: Pairing) -> Sequence[Device]:
    """Leave out the devices that work only alone, unless one device is asked for."""
    return devices if count <= 1 else [device for device in devices if device.key not in pairing.alone]


def _link(pairing: Pairing, a: str, b: str) -> int:
    return pairing.links.get(frozenset((a, b)), 0)


def _grown(keys: list[str], size: int, pairing: Pairing) -> Iterator[Sequence[str]]:
    """Yield one candidate set per starting device, grown by always adding the best-linked device."""
    if size > len(keys):
        return
    for seed in keys if pairing.links else keys[:1]:
        chosen = [seed]
        link_sums = {key: 0 for key in keys if key != seed}
        while len(chosen) < size:
            for key in link_sums:
                link_sums[key] += _link(pairing, key, chosen[-1])
            chosen.append(max(link_sums, key=link_sums.__getitem__))
            del link_sums[chosen[-1]]
        yield chosen
