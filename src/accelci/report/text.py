"""Plain-text wording that every rendering of a result shares."""

import re
from collections.abc import Sequence

from accelci.results import Case, Failure, FailureKind

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_NAME_THEIR_RANKS = (FailureKind.TIMEOUT, FailureKind.MISMATCH, FailureKind.DEADLOCK, FailureKind.LEFTOVER)


def printable(text: str) -> str:
    """Remove terminal escape sequences, and replace the characters that XML cannot hold."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\ufffd", text)


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def headline(failure: Failure) -> str:
    named = failure.ranks and failure.kind not in _NAME_THEIR_RANKS
    return f"{name_ranks(failure.ranks)}: {failure.message}" if named else failure.message


def failure_text(case: Case) -> str:
    parts = [f"{headline(failure)}\n{failure.detail}".rstrip() for failure in case.failures]
    return "\n\n".join(filter(None, [case.reason, *parts]))
