"""Turns the rounds of `--repeat` into one result for each test. Pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from accelci.results import FAILING, RAN, Case, Outcome, Repeats

_WORST_FIRST = (
    Outcome.FAILED,
    Outcome.TIMED_OUT,
    Outcome.INFRASTRUCTURE,
    Outcome.CANCELLED,
    Outcome.FLAKY,
    Outcome.PASSED,
    Outcome.XFAILED,
    Outcome.SKIPPED,
    Outcome.NOT_RUN,
)


def merge_rounds(cases: Iterable[Case]) -> list[Case]:
    """Give each test its worst outcome and a tally.

    It keeps every attempt, and puts those that decided the outcome last.
    """
    rounds: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        rounds.setdefault((case.suite, case.key), []).append(case)
    return list(map(_merge, rounds.values()))


def _merge(rounds: list[Case]) -> Case:
    worst = min(rounds, key=lambda case: _WORST_FIRST.index(case.outcome))
    others = (attempt for case in rounds if case is not worst for attempt in case.attempts)
    runs = sum(case.outcome in RAN for case in rounds)
    repeats = Repeats(runs=runs, failures=sum(case.outcome in FAILING for case in rounds))
    return replace(worst, attempts=(*others, *worst.attempts), repeats=repeats if runs else None)
