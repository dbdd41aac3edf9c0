"""Finding the cause of a native crash in what a process printed."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.diagnosis.crashes import explain_crashes, without_machinery
from accelci.results import Failure, FailureKind, Output

DIED = Failure(kind=FailureKind.SIGNAL, ranks=(1,), message="died from a signal")
SITE = "/env/lib/python3.12/site-packages"
MAIN = f"""\
  File "{SITE}/torch/_ops.py", line 9 in __call__
  File "{SITE}/fastconv/api.py", line 5 in conv
  File "/w/model.py", line 31 in forward
  File "/w/test_model.py", line 8 in test_it
  File "{SITE}/_pytest/python.py", line 1 in pytest_pyfunc_call
  File "{SITE}/pluggy/_callers.py", line 2 in _multicall
  File "{SITE}/accelci/worker/pytest_side/loop.py", line 3 in run
  File "<frozen runpy>", line 4 in _run_code
"""
OTHER = 'Thread 0x02 (most recent call first):\n  File "/w/loader.py", line 77 in prefetch\n\n'


def dump(name, main="Current thread"):
    threads = f"{OTHER}{main} 0x01 (most recent call first):\n{MAIN}"
    return f"Fatal Python error: {name}\n\n{threads}\nExtension modules: a\n"


def explained(printed, failure=DIED):
    output = [Output(rank=0, text="Fatal Python error: Bus error"), Output(rank=1, text=printed)]
    (result,) = explain_crashes([failure], output, Path("/w"))
    return result


@pytest.mark.parametrize(
    "printed",
    [
        "step 3\nfree(): invalid pointer\n\n",
        "terminate called after throwing an instance of 'c10::Error'\n  what():  free(): invalid pointer\n"
        "Exception raised from run at Ops.cpp:4 (most recent call first):\nframe #0: c10::Error::Error()\n",
    ],
    ids=["C", "C++"],
)
@pytest.mark.parametrize("main", ["Current thread", "Thread"], ids=["main thread", "the library's thread"])
def test_an_abort_gives_the_librarys_last_message_and_the_users_innermost_line(printed, main):
    failure = explained(printed + dump("Aborted", main))
    assert failure.message == "died from a signal at model.py:31: free(): invalid pointer"
    assert (failure.path, failure.line, failure.ranks) == ("model.py", 31, (1,))


def test_the_tests_own_output_is_not_given_as_the_cause_of_a_segfault():
    assert explained("step 3\n" + dump("Segmentation fault")).message == "died from a signal at model.py:31"


def test_the_thread_that_crashed_gives_the_line():
    printed = dump("Aborted", "Thread").replace("Thread 0x02", "Current thread 0x02")
    assert (explained(printed).path, explained(printed).line) == ("loader.py", 77)


def test_a_dump_keeps_the_users_frames_and_those_of_other_libraries():
    shown = without_machinery(f"step 3\n{dump('Aborted')}")
    assert all(text in shown for text in ("step 3", "fastconv", "model.py", "test_model.py", "loader.py"))
    assert not any(text in shown for text in ("pytest", "pluggy", "accelci", "runpy", "Extension modules"))


@given(st.text())
def test_any_output_can_be_read_and_changes_nothing_without_a_crash(text):
    assert (without_machinery(text), explained(text)) == (text, DIED)
    for printed in (f"Fatal Python error: Aborted\n{text}", f"{text}\n{dump('Aborted')}"):
        assert explained(without_machinery(printed)).message.startswith(DIED.message)
