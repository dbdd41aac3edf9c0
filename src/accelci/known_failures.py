"""The config's list of tests that are expected to fail on a backend."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from accelci.node_ids import SEPARATORS, plain_scope
from accelci.results import FAILING, Case, CaseKind, FailureKind, Outcome

_EXCUSABLE_CASES = (CaseKind.TEST, CaseKind.LAUNCH, CaseKind.COLLECTION)
# The test did not run, its result is not known, or the failure is not its own.
_NEVER_EXCUSED = (FailureKind.NOT_STARTED, FailureKind.NO_RESULT, FailureKind.SHARED_TEARDOWN)


def _pattern(text: str) -> str:
    """Only `*` is special."""
    return text.replace("[", "[[]").replace("?", "[?]")


_BELOW = ("", *(f"{_pattern(separator)}*" for separator in SEPARATORS))


class KnownFailures:
    """One backend's entries. Each names a test, or the folder, file, class or function that holds it."""

    def __init__(self, backend: str = "", entries: Sequence[str] | Mapping[str, str] = ()) -> None:
        self._backend = backend
        reasons = entries if isinstance(entries, Mapping) else dict.fromkeys(entries, "")
        # A new backend lists thousands, so most must be ruled out by their longest plain part.
        self._entries = [
            (max(plain_scope(entry).split("*"), key=len), _pattern(plain_scope(entry)), reason)
            for entry, reason in reasons.items()
        ]

    def reason_for(self, name: str) -> str:
        """Return what to say about a listed test; empty if it is not listed."""
        for longest_part, pattern, why in self._entries:
            if longest_part in name and any(fnmatchcase(name, pattern + rest) for rest in _BELOW):
                return f"known failure on {self._backend}" + (f": {why}" if why else "")
        return ""

    def judge(self, case: Case) -> Case:
        """Turn a listed test's own failure into an expected one, and mark its pass for the report."""
        if case.kind not in _EXCUSABLE_CASES or not (reason := self.reason_for(case.name)):
            return case
        if case.outcome in FAILING and not any(failure.kind in _NEVER_EXCUSED for failure in case.failures):
            return replace(case, outcome=Outcome.XFAILED, reason=reason, known_failure=True)
        return replace(case, known_failure=True) if case.outcome is Outcome.PASSED else case
