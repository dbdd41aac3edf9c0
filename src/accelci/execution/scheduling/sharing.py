"""How a suite's tests share devices, from its `share` and from pytest-xdist's options. Pure."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accelci.config.model import Suite
from accelci.execution.model.work import GangKind, Role
from accelci.worker.protocol import PytestOptions, Worker

# xdist's modes that hand out single tests.
_BY_TEST = ("load", "loadgroup", "worksteal")


class Sharing(NamedTuple):
    """The limits on one suite's gangs."""

    per_lease: int = 1
    workers: int = 0  # processes that may run its unmarked tests at once; 0 for any number


def sharing_of(suite: Suite, options: PytestOptions, capacity: int) -> Sharing:
    """Work out the limits on a suite's gangs.

    `-n` also limits the whole suite, since its tests may rely on the range of the workers' ids.
    """
    if suite.share and suite.share > 1:
        return Sharing(suite.share, suite.share * max(1, capacity // min(suite.nproc, default=1)))
    return Sharing(suite.share or options.workers or 1, options.workers)


def dist_mode(suite: Suite, options: PytestOptions) -> str:
    """Return the mode by which the suite's unmarked tests are handed out."""
    is_shared = suite.spread and (options.workers or (suite.share or 1) > 1)
    return (options.dist or "load") if is_shared else "loadfile"


def asks_for_each_worker(arguments: Sequence[str]) -> bool:
    """Whether these name `--dist=each`. Knowing that early spares a collection by a single process."""
    return "--dist=each" in arguments or ("--dist", "each") in itertools.pairwise(arguments)


def splits_classes(mode: str) -> bool:
    return mode in _BY_TEST


def part_of(test: str, mode: str) -> str:
    """Name the part of its file that an unmarked test stays with. Empty if that is the whole file."""
    if mode == "loadscope":
        return test.partition("[")[0].rpartition("::")[0]
    return test if splits_classes(mode) else ""


def free_worker(kind: GangKind, running: Iterable[Worker], capacity: int) -> Worker | None:
    """Return the first worker that none of the suite's running gangs stands in for."""
    if kind.role is not Role.PYTEST_SINGLE:
        return None
    suite, taken = kind.suite, {worker.number for worker in running}
    count = sharing_of(suite.config, PytestOptions(), capacity).workers
    return Worker(next(n for n in itertools.count() if n not in taken), count, suite.id)
