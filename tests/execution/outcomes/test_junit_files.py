"""Which JUnit files a launch wrote, and when known failures excuse its exit code."""

import os

import pytest
from support.results import case, failed, passed, skipped
from support.work import attempt

from accelci.execution.outcomes.junit_files import (
    Ending,
    Written,
    after_retry,
    is_last_command,
    judge_launch,
    stamps,
    written_since,
)
from accelci.known_failures import KnownFailures
from accelci.results import FAILING, Case, FailureKind, Outcome

ONLY_KNOWN = Written([passed("Gemm::Small"), failed("Gemm::Known")], [])
EXITED = attempt(Outcome.FAILED, FailureKind.EXIT)
AT_ITS_END = Ending(1, True)


def is_green(entries, tried=EXITED, written=ONLY_KNOWN, ending=AT_ITS_END):
    """Judge a command of the suite `kernels`, and then its rows as the recorder would."""
    known = KnownFailures("cuda", entries)
    judged, only_known = judge_launch("kernels", tried, written, ending, known)
    launch = Case(suite="kernels", name="kernels", nproc=1, outcome=judged.outcome, attempts=(judged,))
    rows = written.cases if only_known else [launch, *written.cases]
    return not any(known.judge(row).outcome in FAILING for row in rows)


def printing(text):
    return {"tried": attempt(Outcome.FAILED, FailureKind.EXIT, printed=f"1 failed\n{text}\n")}


NEVER_EXCUSED = {
    "another failure": {"written": Written([*ONLY_KNOWN.cases, failed("Gemm::New")], [])},
    "a missing file": {"written": Written(ONLY_KNOWN.cases, ["second.xml"])},
    "no test that ran": {"written": Written([skipped("Gemm::Known")], [])},
    "a time-out": {"tried": attempt(Outcome.TIMED_OUT, FailureKind.TIMEOUT), "ending": Ending(None, True)},
    "a signal": {"ending": Ending(-9, True)},
    "a child's abort": {"ending": Ending(134, True)},
    "a missing command": {"ending": Ending(127, True)},
    "commands left out": {"ending": Ending(1, False)},
    "a pytest that stopped early": {"ending": Ending(1, True, "pytest", "stopped early (Failed)")},
    "a rank's exception": {"tried": attempt(Outcome.FAILED, FailureKind.ERROR, FailureKind.EXIT)},
    "-x": printing("\x1b[31m!!!!!!!! stopping after 1 failures !!!!!!!!\x1b[0m"),
    "pytest's own crash": printing("INTERNALERROR> KeyError: 'x'"),
    "a crash under torchrun": printing("  traceback : Signal 11 (SIGSEGV) received by PID 7"),
    "too little coverage": printing("FAIL Required test coverage of 90% not reached."),
}


def test_a_command_whose_only_failures_are_known_needs_no_entry_of_its_own():
    assert is_green(["*Known"])
    assert not is_green([])


@pytest.mark.parametrize("entries", [["*Known"], ["*Known", "kernels"]], ids=["test", "test and suite"])
@pytest.mark.parametrize("trouble", NEVER_EXCUSED)
def test_no_entry_excuses(trouble, entries):
    assert not is_green(entries, **NEVER_EXCUSED[trouble])


@pytest.mark.parametrize(
    ("command", "code", "means_failed_tests"),
    [
        ("ctest -j4", 8, True),
        ("make check", 2, True),
        ("bazel test", 3, True),
        ("pytest", 2, False),
        ("./t", 8, False),
    ],
)
def test_a_tests_entry_excuses_only_the_tools_exit_code_for_failed_tests(command, code, means_failed_tests):
    assert is_green(["*Known"], ending=Ending(code, True, command)) == means_failed_tests


def test_an_exit_code_that_no_failure_explains_needs_the_suites_entry():
    all_passed = Written([passed("Gemm::Known")], [])
    assert not is_green(["*Known"], written=all_passed)
    assert is_green(["kernels"], written=all_passed)


@pytest.mark.parametrize(
    "written", [Written([], []), Written([skipped()], []), Written([passed()], ["b.xml"])]
)
def test_exit_code_0_is_not_enough(written):
    assert not is_green(["*"], attempt(Outcome.PASSED), written, Ending(0, True))


def test_only_files_that_the_launch_wrote_count_and_each_once(tmp_path):
    def write(name, test):
        (tmp_path / name).write_text(f'<testsuite><testcase name="{test}"/></testsuite>')

    patterns = ["*.xml", "new.xml", "stale.xml", "none/*.xml"]
    write("stale.xml", "stale")
    write("same.xml", "again")
    os.utime(tmp_path / "same.xml", (1, 1))
    before = stamps(patterns, tmp_path)
    write("same.xml", "again")
    write("new.xml", "new")
    written = written_since(before, stamps(patterns, tmp_path), passed("kernels"))
    assert sorted(each.name for each in written.cases) == ["again", "new"]
    assert written.missing == ["stale.xml", "none/*.xml"]


@pytest.mark.parametrize(
    ("script", "command", "is_last"),
    [
        ("make\nctest  -j2 \\\n  -V  # all of them\n", "ctest -j2 -V", True),
        ("cd build && ctest;", "ctest", True),
        ("ctest -L a\nctest -L b", "ctest -L a", False),
        ("ctest && ./more", "ctest", False),
        ("cd a; ctest; cd ../b; ctest", "ctest", False),
        ("if [ -d a ]; then\n  ctest\nfi", "ctest", True),
        ("ctest >&2", "ctest 1>&2", True),
        ("(cd a && ctest)", "( cd a && ctest )", True),
        ("(ctest -L a && ctest -L b)", "( ctest -L a && ctest -L b )", False),
        ("bash -ec 'ctest -L a; ctest -L b'", "bash -ec 'ctest -L a; ctest -L b'", False),
    ],
)
def test_whether_the_shell_reached_its_last_command(script, command, is_last):
    assert is_last_command(script, command) == is_last


def test_a_rows_failure_stands_until_a_retry_passes_it():
    earlier = {name: failed(name) for name in ("mended", "again", "skipped", "xfailed", "gone")}
    later = [passed("mended"), failed("again"), skipped("skipped"), case(Outcome.XFAILED, "xfailed")]
    outcomes = {name: each.outcome for name, each in after_retry(earlier, later).items()}
    assert outcomes == dict.fromkeys(earlier, Outcome.FAILED) | {"mended": Outcome.FLAKY}
