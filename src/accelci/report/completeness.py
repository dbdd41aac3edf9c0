"""Decides which of a job's results count, and whether they cover all that the job had to run. Pure."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accelci.job import Shard
from accelci.plan.model import Job
from accelci.plan.names import DEFAULT_CONFIG
from accelci.reruns import still_failing
from accelci.results import CaseKind, JobResult, Tally, Verdict


class Selection(NamedTuple):
    """A job's results, sorted by whether they count. The newest comes first."""

    counted: list[JobResult]
    replaced: list[JobResult]  # a later run repeated all that they ran
    redundant: list[JobResult]  # passed, but ran nothing beyond the counted ones


def run_order(run_id: str) -> tuple[int, str]:
    return len(run_id), run_id


def is_red(result: JobResult) -> bool:
    """Whether a result fails its job.

    Running no test does not, since another part of the job may run some.
    """
    return result.verdict() not in (Verdict.PASSED, Verdict.NO_TESTS)


def select_results(results: Iterable[JobResult], job: Job | None) -> Selection:
    """Sort a job's results by whether they count.

    One counts until a single later run repeats all of it. `job` is None if no plan describes it.
    """
    standing: list[JobResult] = []
    replaced: list[JobResult] = []
    for result in sorted(results, key=lambda r: (*_attempt(r), r.started), reverse=True):
        (replaced if any(_repeats(newer, result, job) for newer in standing) else standing).append(result)
    whole = [result for result in standing if not _restriction(result, job)]
    widest = [r for r in whole if not any(set(r.suites) < set(other.suites) for other in whole)]
    # Suites that ran one by one add up only within one attempt of one workflow run.
    answering = [result for result in widest if _attempt(result) == _attempt(widest[0])]
    covered = {suite for result in answering for suite in result.suites}
    selection = Selection([], replaced, [])
    for result in standing:
        adds = any(result is other for other in answering) or not covered.issuperset(result.suites)
        stale = bool(answering) and _attempt(result) < _attempt(answering[0])
        (selection.counted if (adds and not stale) or is_red(result) else selection.redundant).append(result)
    return selection


def shortfall(results: Sequence[JobResult], job: Job) -> str:
    """Why these results do not cover the job; empty if they do."""
    whole = [result for result in results if not _restriction(result, job)]
    ran = {suite for result in whole for suite in result.suites}
    lacking = [suite for suite in job.suites if suite not in ran and suite not in job.left_out]
    if whole and not lacking:
        return ""
    tried = (r for r in results if not whole or not set(r.suites).isdisjoint(lacking))
    return next(filter(None, (_restriction(r, job) for r in tried)), f"it did not run {', '.join(lacking)}")


def carried_failure(counted: Sequence[JobResult], everything: Iterable[JobResult]) -> str:
    """Name a failure of this job whose results a later partial run has overwritten. Empty if there is none.

    `counted` holds the job's results, the newest first. The later run may be one of another job.
    """
    own = counted[0]
    later = (result for result in everything if result.started >= own.started and result.commit == own.commit)
    failures = (each for result in later if result.earlier_failures for each in still_failing(result))
    found = next((each for each in failures if each.origin.job == own.origin.job), None)
    if not found:
        return ""
    name = found.name if found.nproc else f"the suite {found.suite}"
    return f"{name} did not pass in an earlier run, and has not passed since. Run `accelci run --failed`"


def how_to_run(job: Job, config: str) -> str:
    """The command that runs the whole job."""
    option = "" if config in ("", DEFAULT_CONFIG) else f" -c {shlex.quote(config)}"
    if job.shard or job.axes:
        return f"`accelci run --job ENTRY{option}`, with its entry of `accelci plan --json{option}`"
    return f"`accelci run --target {shlex.quote(job.target)}{option}`"


def _attempt(result: JobResult) -> tuple[tuple[int, str], int]:
    return run_order(result.run_id), result.run_attempt


def _restriction(result: JobResult, job: Job | None) -> str:
    """Say why a result does not count as complete even for the suites that it ran. Empty if it does."""
    if result.alteration or job is None:
        return result.alteration
    if result.backend != job.backend:
        return f"it ran on {result.backend}, not on {job.backend}"
    if (result.target, result.axes, result.shard) != (job.target, job.axes, job.shard):
        return "it ran with another target, other axes or another shard than the plan's"
    if _has_fewer_devices(result, job.devices):
        return f"it had {result.capacity} of the target's {job.devices} devices"
    return ""


def _has_fewer_devices(result: JobResult, wanted: int) -> bool:
    """Whether the job had too few devices, so that tests which need more may never have been collected."""
    never_started = not result.capacity and is_red(result)
    worked_around = len(result.devices) >= wanted and any(f.device and not f.fatal for f in result.faults)
    return result.capacity < wanted and not never_started and not worked_around


def _repeats(newer: JobResult, older: JobResult, job: Job | None) -> bool:
    if not set(older.suites) <= set(newer.suites):
        return False
    if job and not _restriction(newer, job):
        return True
    tests = not newer.only_tests or (older.only_tests and set(older.only_tests) <= set(newer.only_tests))
    if newer.alteration and (not older.alteration or _changes(newer) != _changes(older)):
        return False
    alike = (newer.backend, newer.axes, newer.shard) == (older.backend, older.axes, older.shard)
    return bool(tests) and alike and not _has_fewer_devices(newer, older.capacity)


def _changes(result: JobResult) -> object:
    options = result.options
    return options.pytest_args, options.timeout, options.repeat, options.only_failed and result.started


def mixed_commits(results: Iterable[JobResult]) -> list[str]:
    """The commits, in short, if the results are of several. Plain JUnit files name none."""
    own = [result for result in results if result.backend]
    commits = sorted({result.commit for result in own})
    runs = {result.run_id for result in own}
    one_run = len(runs) == 1 and "" not in runs  # a pull request's head and its merge commit are one change
    return [] if len(commits) < 2 or one_run else [commit[:12] or "an unknown one" for commit in commits]


def shard_mismatch(shards: Sequence[tuple[Job, Sequence[JobResult]]]) -> str:
    """Why these shards do not add up to one whole job; empty if they do."""
    places = [job.shard for job, _ in shards if job.shard]
    count = places[0].count
    if any(place.count != count for place in places):
        return f"its shards come from splits into {' and '.join(map(str, sorted({p.count for p in places})))}"
    if len(set(places)) < count:
        return f"{len(set(places))} of {count} shards reported"
    if Counter(places) != Counter(Shard(index + 1, count) for index in range(len(places))):
        return f"its {len(places)} results are not those of shards 1 to {count}"
    results = [result for _, found in shards for result in found]
    if all(result.collected is not None for result in results):
        return _tally_mismatch(shards)
    return _overlap(shards)


def _tally_mismatch(shards: Sequence[tuple[Job, Sequence[JobResult]]]) -> str:
    by_shard = [
        {suite: found for result in reversed(results) for suite, found in (result.collected or {}).items()}
        for _, results in shards
    ]
    left_out = {suite for job, _ in shards for suite in job.left_out}
    selected = any(result.alteration for _, results in shards for result in results)
    for suite in sorted({suite for collected in by_shard for suite in collected} - left_out):
        parts = [collected[suite] for collected in by_shard if suite in collected]
        if len(parts) < len(shards):
            return f"only {len(parts)} of its {len(shards)} shards ran {suite}"
        if len(wholes := {part.whole for part in parts}) > 1:
            sizes = " and ".join(f"{size:,}" for size in sorted({whole.count for whole in wholes}))
            return (
                f"its shards collected different tests in {suite} ({sizes} of them). "
                "Give their hosts the same files, packages and variables"
            )
        if not selected and sum((part.own for part in parts), Tally()) != parts[0].whole:
            return f"its shards split {suite} differently. Run them all with the same `--timings`"
    return ""


def _overlap(shards: Sequence[tuple[Job, Sequence[JobResult]]]) -> str:
    """Report a test that two shards both had.

    Nothing else can be checked for format 1, which has no tallies.
    """
    owners: dict[tuple[str, str], str] = {}
    for job, results in shards:
        for case in (case for result in results for case in result.cases):
            is_owned = case.was_collected and (case.kind is CaseKind.TEST or case.ran)
            if is_owned and owners.setdefault((case.suite, case.key), job.id) != job.id:
                return f"two of its shards had {case.name}. Run them all with the same `--timings`"
    return ""
