"""Made-up suites, tests and attempts, for tests of the engine's pure parts."""

from accelci.config.model import Suite
from accelci.execution.model import work
from accelci.results import Attempt, Failure, Output


def suite_run(name="unit", **config):
    command = {} if config.keys() & {"script", "run"} else {"pytest": "tests"}
    return work.SuiteRun(name, Suite(**command | config), [])


def queued(name, suite, nproc=2, role=work.Role.PYTEST_RANKS, **fields):
    return work.Test(name, work.GangKind(suite, role, nproc), 60, **fields)


def attempt(outcome, *kinds, message="it broke", printed=""):
    """An attempt with one failure of each kind."""
    return Attempt(
        outcome=outcome,
        start=0,
        duration=1,
        devices=("0",),
        world_size=1,
        failures=tuple(Failure(kind=kind, message=message) for kind in kinds),
        output=(Output(rank=0, text=printed),) if printed else (),
    )
