"""Made-up results, for tests of what is done with them."""

from accelci.job import Shard
from accelci.results import Attempt, Case, Collected, Failure, JobResult, Outcome, Tally


def case(
    outcome, name="tests/test_a.py::test_a", *, suite="ranks", nproc=2, seconds=1.0, start=0.0, **fields
):
    attempt = Attempt(
        outcome=outcome,
        start=start,
        duration=seconds,
        devices=fields.pop("devices", tuple(map(str, range(nproc)))),
        world_size=nproc,
        failures=fields.pop("failures", ()),
        output=fields.pop("output", ()),
    )
    ran = outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN, Outcome.CANCELLED)
    return Case(suite=suite, name=name, nproc=nproc, outcome=outcome, attempts=(attempt,) * ran, **fields)


def passed(*name, **fields):
    return case(Outcome.PASSED, *name, **fields)


def skipped(*name, reason="needs more", **fields):
    return case(Outcome.SKIPPED, *name, reason=reason, **fields)


def failed(*name, message="assert 1 == 2", detail="a traceback", line=7, ranks=(1,), **fields):
    path = fields.pop("path", name[0].partition("::")[0] if name else "tests/test_a.py")
    failure = Failure(ranks=ranks, message=message, detail=detail, path=path, line=line)
    return case(fields.pop("outcome", Outcome.FAILED), *name, failures=(failure,), **fields)


def job(target, cases, **fields):
    defaults = {
        "job": target,
        "backend": target,
        "finished": True,
        "duration": 60.0,
        "capacity": 4,
        "runner": f"{target}-host",
        "suites": list(dict.fromkeys(case.suite for case in cases)),
    }
    return JobResult(target=target, cases=list(cases), **defaults | fields)


def shard(target, index, count, own, whole, *, suite="ranks", **fields):
    """A shard that passed the tests in `own`, on a host that collected `whole`. None is as in format 1."""
    cases = [passed(name, suite=suite) for name in own]
    found = Tally.of(passed(name).key for name in whole or ())
    collected = {suite: Collected(whole=found, own=Tally.of(case.key for case in cases))}
    defaults = {"job": f"{target}@{index}of{count}", "collected": None if whole is None else collected}
    return job(target, cases, shard=Shard(index, count), suites=[suite], **defaults | fields)
