"""The config's list of tests that are expected to fail on a backend or a target."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from accelci.config.model import TARGET_PREFIX, Config
from accelci.node_ids import SEPARATORS, plain_scope
from accelci.results import FAILING, Case, CaseKind, FailureKind, Outcome

_EXCUSABLE_CASES = (CaseKind.TEST, CaseKind.LAUNCH, CaseKind.COLLECTION)
# Failures that no entry excuses: the test did not run, its result is not known, or the failure is not its
# own.
_NEVER_EXCUSED = (
    FailureKind.NOT_STARTED,
    FailureKind.NO_RESULT,
    FailureKind.DEBUGGER,
    FailureKind.SHARED_TEARDOWN,
)


def _pattern(text: str) -> str:
    """Turn an entry into a glob pattern in which only `*` is special."""
    return text.replace("[", "[[]").replace("?", "[?]")


_BELOW = ("", *(f"{_pattern(separator)}*" for separator in SEPARATORS))


class KnownFailures:
    """One job's entries. Each names a test, or the folder, file, class or function that holds it."""

    def __init__(
        self, place: str = "", entries: Sequence[str] | Mapping[str, str] = (), marks_passes: bool = True
    ) -> None:
        whys = entries if isinstance(entries, Mapping) else dict.fromkeys(entries, "")
        reasons = {entry: f"known failure on {place}" + f": {why}" * bool(why) for entry, why in whys.items()}
        # A new backend lists thousands of entries, so rule most out quickly by their longest part without a
        # `*`.
        self._entries = [
            (max(plain_scope(entry).split("*"), key=len), _pattern(plain_scope(entry)), reason, marks_passes)
            for entry, reason in reasons.items()
        ]

    @classmethod
    def of(cls, config: Config, target: str, backend: str, emulated: bool = False) -> "KnownFailures":
        """Gather the target's own entries, and then its backend's.

        A pass on emulated devices does not mark an entry for hardware as outdated.
        """
        is_as_configured = target in config.targets and config.targets[target].emulate == emulated
        known = cls(target, config.known_failures.get(TARGET_PREFIX + target, ()), is_as_configured)
        known._entries += cls(backend, config.known_failures.get(backend, ()), not emulated)._entries
        return known

    def reason_for(self, name: str) -> str:
        """Return what to say about a listed test; empty if it is not listed."""
        return self._look_up(name)[0]

    def _look_up(self, name: str) -> tuple[str, bool]:
        for longest_part, pattern, reason, marks_passes in self._entries:
            if longest_part in name and any(fnmatchcase(name, pattern + rest) for rest in _BELOW):
                return reason, marks_passes
        return "", False

    def judge(self, case: Case) -> Case:
        """Turn a listed test's own failure into an expected one, and mark its pass for the report."""
        reason, marks_passes = self._look_up(case.name)
        if case.kind not in _EXCUSABLE_CASES or not reason:
            return case
        if case.outcome in FAILING and not any(failure.kind in _NEVER_EXCUSED for failure in case.failures):
            return replace(case, outcome=Outcome.XFAILED, reason=reason, known_failure=True)
        return replace(case, known_failure=True) if case.outcome is Outcome.PASSED and marks_passes else case
