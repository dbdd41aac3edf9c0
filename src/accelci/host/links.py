"""Which sets of devices can run a collective, as far as probes have shown. Pure."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from accelci.backends.model import Device, Pairing
from accelci.errors import InfrastructureError
from accelci.host.placement import place

# After this many sets have failed, no untried one of their width or more gets a probe.
_MAX_FAILED_SETS = 3
_MAX_CANDIDATES = 1000


class CollectivesBroken(InfrastructureError):
    """Devices that work one by one cannot run a collective."""

    from_width = 0  # if not 0, no set of this many devices or more can


def _keys(devices: Iterable[Device]) -> frozenset[str]:
    return frozenset(device.key for device in devices)


class Links:
    """The results of one torch's collective probes."""

    def __init__(self) -> None:
        self.failed: dict[frozenset[str], CollectivesBroken] = {}
        self._passed: set[frozenset[str]] = set()

    def note_pass(self, devices: Sequence[Device]) -> None:
        self._passed.add(_keys(devices))

    def note_failure(self, devices: Sequence[Device], error: CollectivesBroken) -> None:
        keys = _keys(devices)
        self.failed[keys] = error
        self._passed = {passed for passed in self._passed if not passed >= keys}

    def is_proven(self, devices: Sequence[Device]) -> bool:
        return any(map(_keys(devices).issubset, self._passed))

    def fault_of(self, devices: Sequence[Device]) -> CollectivesBroken | None:
        """Return the failure that rules out a collective on these devices."""
        keys = _keys(devices)
        for failed, error in self.failed.items():
            if failed <= keys or 0 < error.from_width <= len(keys):
                return error
        no_wider = [error for failed, error in self.failed.items() if len(failed) <= len(keys)]
        return no_wider[-1] if len(no_wider) >= _MAX_FAILED_SETS and not self.is_proven(devices) else None

    def place(self, free: Sequence[Device], count: int, size: int, pairing: Pairing) -> list[Device] | None:
        """Choose `size` of the free devices, whose first `count` may be able to run a collective."""
        if not self.failed:
            return place(free, size, pairing)
        failures = Counter(key for failed in self.failed for key in failed)
        options: Iterable[Iterable[str]]
        if pairing.legal is None:
            keys = sorted((device.key for device in free), key=failures.__getitem__)
            keys = [key for key in keys if size == 1 or key not in pairing.alone]
            proven = ([key for key in keys if key in passed][:size] for passed in self._passed)
            options = [*proven, *itertools.islice(itertools.combinations(keys, size), _MAX_CANDIDATES)]
        else:
            options = sorted(pairing.legal, key=lambda legal: sum(failures[key] for key in legal))
        for option in map(set, options):
            devices = [device for device in free if device.key in option]
            if len(devices) == len(option) == size and not self.fault_of(devices[:count]):
                return devices
        return None
