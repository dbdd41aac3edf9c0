"""Per-test results from the JUnit files that a `run` suite's own launcher wrote. See docs/junit.md."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from accelci.report.junit_input.document import is_junit, parse
from accelci.report.junit_input.suites import Entries, Entry, broken_file
from accelci.results import Attempt, Case, CaseKind, Failure, FailureKind, JobResult, Outcome, Output

__all__ = ["as_results", "is_junit", "read_cases", "worse"]

_SEVERITY = (Outcome.SKIPPED, Outcome.XFAILED, Outcome.PASSED, Outcome.FLAKY, Outcome.FAILED)
_MERGED_FAILURES_PER_KIND = 20
_NO_LAUNCH = Case(suite="", name="", nproc=0, outcome=Outcome.PASSED)


def read_cases(path: Path, suite: str, launch: Case) -> list[Case]:
    """Return one case per test, and one for each failure outside a test. A test's worst entry wins.

    A file that cannot be read is one failed case. The launch holds the devices, so these hold none.
    """
    try:
        root = parse(path)
    except (OSError, ValueError) as error:
        return [_case(broken_file(path, f"is not a whole JUnit file: {error}"), suite, launch)]
    cases: dict[str, Case] = {}
    for case in (_case(entry, suite, launch) for entry in Entries(root, path)):
        cases[case.name] = worse(cases[case.name], case) if case.name in cases else case
    return list(cases.values())


def as_results(files: Iterable[Path]) -> list[JobResult]:
    """Turn JUnit files that no run imported into results: one job per folder, and one suite per file.

    They do not say what they ran on, so they never count as a job of the plan.
    """
    folders: dict[Path, list[Case]] = defaultdict(list)
    for file in dict.fromkeys(file.resolve() for file in files):
        folders[file.parent] += read_cases(file, file.stem, _NO_LAUNCH)
    return [
        JobResult(
            job=f"{folder} (JUnit)",
            target="JUnit" if folder == Path.cwd() else folder.name,
            backend="",
            finished=True,
            duration=sum(case.duration for case in cases),
            suites=list(dict.fromkeys(case.suite for case in cases)),
            cases=cases,
        )
        for folder, cases in folders.items()
    ]


def worse(first: Case, second: Case) -> Case:
    """Merge two entries for one test, such as a failure and its teardown's, or two ranks' files.

    If both failed, the failures of both are kept, so that excusing one cannot hide the other.
    """
    if first is second or not (first.outcome is second.outcome is Outcome.FAILED and first.attempts):
        return max(first, second, key=lambda case: _SEVERITY.index(case.outcome))
    attempt = replace(first.attempts[-1], failures=_distinct(first.failures + second.failures))
    kind = CaseKind.SESSION if second.kind is CaseKind.SESSION else first.kind
    return replace(first, kind=kind, attempts=(*first.attempts[:-1], attempt))


def _distinct(failures: tuple[Failure, ...]) -> tuple[Failure, ...]:
    """Drop repeats, and keep the first few of each kind."""
    counts: Counter[FailureKind] = Counter()
    kept = []
    for failure in {(each.kind, each.message, each.detail): each for each in failures}.values():
        counts[failure.kind] += 1
        if counts[failure.kind] <= _MERGED_FAILURES_PER_KIND:
            kept.append(failure)
    return tuple(kept)


def _case(entry: Entry, suite: str, launch: Case) -> Case:
    attempt = Attempt(
        outcome=entry.meaning.outcome,
        start=launch.attempts[-1].start if launch.attempts else 0.0,
        duration=entry.duration,
        devices=(),
        world_size=1,
        failures=entry.meaning.failures,
        output=(Output(rank=0, text=entry.output),) if entry.output else (),
    )
    return Case(
        kind=entry.meaning.kind,
        suite=suite,
        name=entry.name,
        nproc=launch.nproc,
        outcome=entry.meaning.outcome,
        reason=entry.meaning.reason,
        attempts=(attempt,),
        imported=True,
    )
