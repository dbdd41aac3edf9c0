"""A suite's arguments are split as a shell splits them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import suite_run

from accelci import backends
from accelci.errors import UsageError
from accelci.execution.model.arguments import split_arguments
from accelci.execution.model.request import Request, with_arguments
from accelci.job import JobSpec

ENV = {"A": "x y", "EMPTY": "", "STAR": "*.py"}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("$A", ["x", "y"]),
        ('-k "not ${A}z"', ["-k", "not x yz"]),
        ("""'$A' \\$A "\\$A" "'$A'" """, ["$A", "$A", "$A", "'x y'"]),
        ('$EMPTY "$EMPTY"', [""]),
        ("${EMPTY:-a} ${UNSET:-} ${A:-b}", ["a", "x", "y"]),
        ("end$ $1 $(date)", ["end$", "$1", "$(date)"]),
        ("*.py 'o*' --x=*.py *.c", ["one.py", "o*", "--x=*.py", "*.c"]),
        ('"$STAR"', ["*.py"]),
    ],
)
def test_words(tmp_path, command, words):
    (tmp_path / "one.py").touch()
    assert split_arguments("unit", command, ENV, tmp_path) == words


@given(st.text(st.sampled_from("a $'\"\\*\n{}#é"), max_size=12))
def test_a_value_stays_text(tmp_path_factory, value):
    folder = tmp_path_factory.getbasetemp() / "absent"
    assert split_arguments("unit", '"$V" $V', {"V": value}, folder) == [value, *value.split()]


def test_a_variable_that_is_not_set_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"\$UNSET"):
        split_arguments("unit", "a ${UNSET}", ENV, tmp_path)


@pytest.mark.parametrize(("nproc", "runs"), [([4], False), ([2, 4], True)])
def test_a_script_that_is_too_wide_for_the_target_needs_none_of_its_variables(nproc, runs):
    suites = [suite_run(script="train.py $ONLY_ON_WIDE_HOSTS", nproc=nproc)]
    job = JobSpec(id="cpu", target="cpu")
    request = Request(job=job, backend=backends.load("cpu"), limit=2, suites=suites, env={})
    with pytest.raises(UsageError) if runs else contextlib.nullcontext():
        assert with_arguments(request, ENV) == suites
