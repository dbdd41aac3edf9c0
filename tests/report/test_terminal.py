"""What a terminal and a CI log show of large runs."""

import os
import pty
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import failed, job, passed

from accelci.events import CaseFinished, JobStarted, Progress
from accelci.report import terminal
from accelci.report.reproduce import Locations, command_line
from accelci.report.terminal_lines import one_line
from accelci.results import RunOptions

CASES = [
    *(passed(f"t.py::test_ok[{n}]", seconds=9.0 if n == 1234 else 0.01) for n in range(3000)),
    *(failed(f"t.py::test_same[{n}]", message=f"RuntimeError: no kernel for shape {n}") for n in range(400)),
    failed("t.py::test_odd", message="ValueError: something else entirely", detail="the odd traceback"),
]


def show(verbose=False):
    result = job("cpu", CASES, options=RunOptions(seed=7))
    shown = terminal.Terminal(locations=Locations(out="accelci-results"), verbose=verbose)
    shown(JobStarted(result))
    for number, case in enumerate(CASES, 1):
        shown(CaseFinished(case, number, len(CASES)))
    shown.summarise([result], details=False)


@pytest.mark.parametrize("in_actions", ["true", ""])
def test_a_log_shows_progress_and_its_tail_is_enough(capsys, monkeypatch, in_actions):
    monkeypatch.setenv("GITHUB_ACTIONS", in_actions)
    monkeypatch.setenv("NO_COLOR", "1")
    show()
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 70
    assert (text.count("Progress"), text.count("a traceback"), text.count("the odd traceback")) == (10, 1, 1)
    tail = "\n".join(text.splitlines()[-20:])
    for part in (
        "Slowest [   9.000s] ranks t.py::test_ok[1234]",
        "and 395 more with the same cause",
        "RuntimeError: no kernel",
        "ValueError: something else",
        "accelci run --target cpu --suite ranks --test t.py::test_odd --seed 7",
        "accelci run --failed",
        "accelci logs 't.py::test_same[0]'",
    ):
        assert part in tail
    assert tail.endswith("3000 passed, 401 failed")


def test_a_terminal_gets_no_line_for_progress(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs, "w") as tty, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", tty)
        shown = terminal.Terminal()
    for number, case in enumerate(CASES, 1):
        shown(CaseFinished(case, number, len(CASES)))
    shown(Progress(3401, 3402, ["t.py::test_last"]))
    text = capsys.readouterr().out
    assert text.count("\n") < 30
    assert text.endswith("Running 3401/3402, 401 failed t.py::test_last")


def test_a_quiet_log_names_the_running_tests(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_PROGRESS_SECONDS", 0)
    shown = terminal.Terminal()
    shown(CaseFinished(CASES[0], 1, 3000))
    shown(Progress(1, 3000, ["t.py::test_long"]))
    assert "Progress 1/3000: 1 passed; running t.py::test_long" in capsys.readouterr().out


def test_verbose_lists_every_test(capsys):
    show(verbose=True)
    before_summary = capsys.readouterr().out.partition("-" * 12)[0]
    assert (before_summary.count("PASS ["), before_summary.count("FAIL [")) == (3000, 401)


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\\$`!\n#[")))
)
def test_a_shell_reads_a_shown_command_back_as_its_words(words):
    script = 'accelci() { for word; do printf "%s\\0" "$word"; done; }; ' + one_line(command_line(words))
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == words
