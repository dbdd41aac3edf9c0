"""Per-test results from the JUnit files that a `run` suite names, and what they mean for its launch."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from accelci.known_failures import KnownFailures
from accelci.report.junit_input import read_cases, worse
from accelci.report.text import printable
from accelci.results import FAILING, Attempt, Case, CaseKind, Failure, FailureKind, Outcome

# What changes when a file is written, for each pattern and each file that matches it.
Stamps = dict[str, dict[Path, tuple[int, int, int]]]

# A shell gives these to a command that it could not run, or that a signal ended.
_FIRST_ABORT_CODE = 126
# The exit codes that mean failed tests, with the tools that use each.
_CODES_FOR_FAILED_TESTS = {1: "", 2: r"\b(g?make|cmake)\b", 3: r"\bbazel", 8: r"\b(ctest|cmake|ninja)\b"}
# What Python, pytest, pytest-cov, torchrun and shells print when more went wrong than a test.
_ABORTED = re.compile(
    r"^(!{3,} .+ !{3,}|INTERNALERROR>.*|Fatal Python error: .*|FAIL Required test coverage.*)$"
    r"|Signal \d+ \(SIG(?!TERM)\w+\) received|Segmentation fault|\(core dumped\)",
    re.MULTILINE,
)


class Written(NamedTuple):
    """What one launch wrote."""

    cases: list[Case]
    missing: list[str]  # patterns for which it wrote no file


class Ending(NamedTuple):
    """How a launch's shell ended."""

    code: int | None  # None if accelci ended it
    reached_last_command: bool
    command: str = ""  # the last that it ran
    pytest_trouble: str = ""  # how a pytest under it ended, if not in the usual way


def stamps(patterns: Sequence[str], directory: Path) -> Stamps:
    def matches(pattern: str) -> list[Path]:
        names = glob.glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
        return [directory / name for name in sorted(names) if (directory / name).is_file()]

    def stamp(path: Path) -> tuple[int, int, int]:
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    return {pattern: {path: stamp(path) for path in matches(pattern)} for pattern in patterns}


def written_since(before: Stamps, after: Stamps, launch: Case) -> Written:
    """Read the files that have changed. Those from an earlier run are no evidence."""
    changed = {
        pattern: [path for path, stamp in files.items() if before[pattern].get(path) != stamp]
        for pattern, files in after.items()
    }
    cases: dict[str, Case] = {}
    for path in dict.fromkeys(path for paths in changed.values() for path in paths):
        for case in read_cases(path, launch.suite, launch):
            cases[case.name] = worse(cases.get(case.name, case), case)
    return Written(list(cases.values()), [pattern for pattern, paths in changed.items() if not paths])


def is_last_command(script: str, command: str) -> bool:
    """Whether a command, as bash prints it, can only be the last that a script runs."""

    def squeezed(text: str) -> str:
        return re.sub(r"\\\n|(?:^|\s)#.*|(?<![^\s;])fi\b|\b1(?=>)|[\s;]", "", text, flags=re.MULTILINE)

    is_nested_shell = re.match(r"\(|.*\b(ba|z|da)?sh\s+-\w*c\b", command)
    has_several = is_nested_shell and re.search(r"&&|;|\n", re.sub(r"\bcd [^&;\n]*(&&|;)", "", command))
    script, command = squeezed(script), squeezed(command)
    return not has_several and script.endswith(command) and script.count(command) == 1


def judge_launch(
    suite: str, attempt: Attempt, written: Written, ending: Ending, known: KnownFailures
) -> tuple[Attempt, bool]:
    """Return the attempt with what its files lack, and whether known failures explain its exit code."""
    cases = [known.judge(case) for case in written.cases]
    doubt = ""
    if written.missing:
        doubt = f"it wrote no file for {', '.join(written.missing)}"
    elif not any(case.ran for case in cases):
        doubt = "its JUnit files show no test that ran"
    if attempt.outcome not in FAILING:
        return (_with_failure(attempt, f"the command passed, but {doubt}") if doubt else attempt), False
    only_known = any(c.outcome is Outcome.XFAILED and c.known_failure for c in cases) and not any(
        case.outcome in FAILING for case in cases
    )
    if not only_known and not known.reason_for(suite):
        return attempt, False
    if doubt := doubt or _why_aborted(attempt, ending, bool(known.reason_for(suite))):
        return _with_failure(attempt, f"known failures do not excuse the command, since {doubt}"), False
    return attempt, only_known


def _why_aborted(attempt: Attempt, ending: Ending, is_listed: bool) -> str:
    """Say why the command may have failed for more than failed tests.

    Empty if nothing suggests that. `is_listed` says that a known failure names the whole suite, so that any
    ordinary exit code is accepted.
    """
    if ending.code is None or not 0 < ending.code < _FIRST_ABORT_CODE:
        return "it did not run to its end"
    if ending.pytest_trouble:
        return f"pytest {ending.pytest_trouble}"
    if any(failure.kind is not FailureKind.EXIT for failure in attempt.failures):
        return "one of its ranks raised an exception"
    if printed := _ABORTED.search(printable("\n".join(part.text for part in attempt.output))):
        return f"it printed '{printed[0].strip('! ')[:200]}'"
    tool = _CODES_FOR_FAILED_TESTS.get(ending.code)
    if not is_listed and (tool is None or not re.search(tool, ending.command)):
        return f"exit code {ending.code} may mean another error than failed tests"
    return "" if ending.reached_last_command else "the shell may have stopped before its last command"


def _with_failure(attempt: Attempt, message: str) -> Attempt:
    failures = (*attempt.failures, Failure(kind=FailureKind.NO_RESULT, message=message))
    outcome = attempt.outcome if attempt.outcome is not Outcome.PASSED else Outcome.FAILED
    return replace(attempt, outcome=outcome, failures=failures)


def after_retry(earlier: Mapping[str, Case], later: Sequence[Case]) -> dict[str, Case]:
    """Merge the cases of a launch's attempts. A test's failure stands until a retry passes it."""
    merged = {name: c for name, c in earlier.items() if c.kind is CaseKind.TEST and c.outcome in FAILING}
    for case in later:
        failed = merged.get(case.name)
        if failed is None or case.outcome in FAILING:
            merged[case.name] = case
        elif case.outcome in (Outcome.PASSED, Outcome.FLAKY):
            merged[case.name] = replace(case, outcome=Outcome.FLAKY, attempts=failed.attempts + case.attempts)
    return merged
