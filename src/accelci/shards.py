"""Which shard runs what. A file stays whole, so its tests keep their order and share their fixtures."""

import zlib
from collections import Counter

from accelci.job import Shard
from accelci.results import file_of
from accelci.timings import Timings


class ShardFilter:
    """Decides whether a test belongs to one shard.

    The answer depends only on the frozen timings and the test's name, never on what a host collected. So
    hosts that disagree about some tests still agree on who owns each one.
    """

    def __init__(self, shard: Shard, timings: Timings, target: str) -> None:
        self._shard = shard
        seconds: Counter[tuple[str, str]] = Counter()
        for suite, cases in timings.seconds.get(target, {}).items():
            for key, duration in cases.items():
                nproc, _, name = key.partition(" ")
                seconds[suite, file_of(name)] += round(duration * int(nproc) * 1000) + 1
        loads = [0] * shard.count
        self._owners: dict[tuple[str, str], int] = {}
        for part in sorted(seconds, key=lambda part: (-seconds[part], part)):
            owner = self._owners[part] = loads.index(min(loads))
            loads[owner] += seconds[part]

    def owns(self, suite: str, case_name: str) -> bool:
        part = file_of(case_name)
        unknown = zlib.crc32(f"{suite} {part}".encode()) % self._shard.count
        return self._owners.get((suite, part), unknown) == self._shard.index - 1
