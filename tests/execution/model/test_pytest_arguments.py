"""The arguments after `--`."""

import shlex

import pytest

from accelci.errors import UsageError
from accelci.execution.model.pytest_arguments import PytestArguments, combined


@pytest.mark.parametrize(
    ("line", "paths", "words"),
    [
        ("tests/a.py -k slow tests/b", "tests/a.py tests/b", "-k slow"),
        ("-xvk slow tests", "tests", "-x -v -k slow"),
        ("-kslow -vv tests", "tests", "-kslow -v -v"),
        ("--ignore tests/a.py --deselect a.py::b", "", "--ignore tests/a.py --deselect a.py::b"),
        (
            "--runslow tests/a.py --model bert --tb=short b",
            "tests/a.py b",
            "--runslow --model bert --tb=short",
        ),
        ("--lf --co -p no:x -rA", "", "-p no:x -rA"),
    ],
)
def test_paths_are_told_from_the_values_of_options(line, paths, words):
    found = PytestArguments.of(line.split())
    assert (list(found.paths), list(found.words)) == (paths.split(), words.split())


@pytest.mark.parametrize(
    ("line", "limit"), [("-sx", 1), ("--maxfail 3", 3), ("-x --maxfail=2", 2), ("-k -x", 0), ("-rx", 0)]
)
def test_the_last_limit_on_failures_counts(line, limit):
    assert PytestArguments.of(line.split()).max_failures == limit


@pytest.mark.parametrize("line", ["-h", "-k a --version", "--fixtures tests/test_a.py"])
def test_an_option_that_only_asks_pytest_a_question_is_refused(line):
    with pytest.raises(UsageError, match="runs no test"):
        PytestArguments.of(line.split())


def test_a_limit_that_is_no_number_is_refused():
    with pytest.raises(UsageError, match="whole number"):
        PytestArguments.of(["--maxfail=many"])


@pytest.mark.parametrize(
    ("own", "added", "last"),
    [
        ("t -k 'a or b'", "-k c", "-k '(a or b) and (c)'"),
        ("t -m gpu -k a", "-mslow", "-m '(gpu) and (slow)'"),
        ("t -m gpu", "-m ''", "-m gpu"),
        ("t -m gpu", "-k c", "-k c"),
        ("-k a -- t", "-k b", "-k '(a) and (b)' -- t"),
    ],
)
def test_a_filter_narrows_the_suites_own(own, added, last):
    assert shlex.join(combined(shlex.split(own), shlex.split(added))).endswith(last)
