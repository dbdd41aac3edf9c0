"""Decides which failures have the same cause. Pure."""

import re
from collections.abc import Hashable

from accelci.results import Case, Failure

_NUMBER = re.compile(r"0x[0-9a-f]+|\b\d+(\.\d+)?(e[-+]?\d+)?\b")
# Failures with such a message have one cause, whichever line raised it. The message of an
# assertion or a hang says too little, so those are grouped only if their line is the same too.
_SELF_EXPLAINING = re.compile(r"(?!AssertionError)[\w.]*(Error|Exception): .{12}")


def first_failure(case: Case) -> Failure:
    """Return the failure that reports show for a case, made from its reason if it has none."""
    failures = case.failures
    return failures[0] if failures else Failure(message=case.reason or case.outcome.value)


def cause_of(case: Case) -> Hashable:
    """Return a key that is equal for cases with the same cause."""
    failure = first_failure(case)
    place = (failure.path, failure.line) if failure.path else (case.suite, 0)
    anywhere = _SELF_EXPLAINING.match(failure.message)
    return _NUMBER.sub("N", failure.message[:300]), None if anywhere else place
