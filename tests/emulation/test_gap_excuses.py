"""Which failures a gap in the emulator excuses, and how children keep the emulator."""

import subprocess

import pytest
from msgspec.structs import replace
from support.results import failed

from accelci.execution.outcomes.not_emulated import judge_launch, with_gaps
from accelci.results import Failure, FailureKind, Outcome
from accelci.worker.emulation import children, extension_folder
from accelci.worker.emulation.gaps import Gap, NotEmulated
from accelci.worker.emulation.pending_errors import pending_error

GAP = Gap("x", "t.py::a", rank="1", at=5)
RAISED = Failure(ranks=(1,), message=f"NotEmulated: {NotEmulated('x')}")
BUG = Failure(ranks=(0,), message="RuntimeError: Expected all tensors to be on the same device")
CHILD = Failure(message="subprocess.CalledProcessError: Command 'c' returned non-zero exit status 1.")


def judged(*failures, gap=GAP, **options):
    return with_gaps(replace(failed().attempts[0], failures=failures), [gap], test="t.py::a", **options)


@pytest.mark.parametrize(
    "failure",
    [
        RAISED,
        CHILD,
        replace(CHILD, detail=f"KeyError: 1\n\nDuring handling of it\n{RAISED.message}"),
        Failure(message="assert 1 == 0", detail=">       assert done.returncode == 0"),
        Failure(message="RuntimeError: Connection closed by peer"),
        Failure(kind=FailureKind.TIMEOUT, ranks=(0,), message="timed out"),
        Failure(kind=FailureKind.EXIT, ranks=(1,), message="exited with code 1"),
    ],
)
def test_what_a_gap_may_have_caused_is_excused(failure):
    assert judged(failure).outcome is Outcome.NOT_RUN


@pytest.mark.parametrize(
    "failure",
    [
        BUG,
        replace(BUG, detail=f"Captured stderr:\n{RAISED.message}"),
        replace(CHILD, detail=f"[rank0]: {BUG.message}\n[rank1]: {RAISED.message}"),
        Failure(message="assert 1 == 2", detail="    assert done.returncode\n>   assert 1 == 2"),
        Failure(kind=FailureKind.EXIT, ranks=(0,), message="exited with code 3"),
        Failure(kind=FailureKind.SIGNAL, ranks=(0,), message="died from SIGSEGV"),
        Failure(kind=FailureKind.MISMATCH, message="the ranks disagree"),
    ],
)
def test_any_other_failure_stands_and_comes_first(failure):
    attempt = judged(RAISED, failure)
    assert (attempt.outcome, attempt.failures[0]) == (Outcome.FAILED, failure)


def test_a_gap_excuses_nothing_earlier_and_nothing_in_another_test():
    assert judged(CHILD, first_trouble=4).outcome is Outcome.FAILED
    assert judged(CHILD, gap=GAP._replace(test="t.py::before")).outcome is Outcome.FAILED
    assert judged(RAISED, gap=GAP._replace(replaced="KeyError: 1")).failures[0].message == "KeyError: 1"


def test_a_failure_in_a_commands_junit_file_stands_beside_its_gap():
    attempt, (part,) = judge_launch(failed().attempts[0], [failed("t.py::a")], [GAP])
    assert attempt.outcome is part.outcome is Outcome.FAILED


def test_an_error_is_pending_until_it_is_handled():
    seen = []
    try:
        try:
            try:
                raise KeyError(1)
            finally:
                seen.append(pending_error())
        except KeyError:
            seen.append(pending_error())
            raise
    except KeyError:
        seen.append(pending_error())
    assert seen == ["KeyError: 1", "KeyError: 1", ""]


@pytest.mark.parametrize("form", ["PYTHONPATH=a {}", "true;export PYTHONPATH='a'; {}", "env PYTHONPATH=a {}"])
def test_a_shell_command_that_sets_its_own_path_keeps_the_emulator(form):
    command = children.in_shell(form.format("printenv PYTHONPATH"), "npu")
    assert subprocess.check_output(command, shell=True, text=True) == f"{extension_folder('npu')}:a\n"
