"""Launches that could write each other's JUnit files take turns."""

from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import suite_run

from accelci.execution.scheduling.junit_turns import junit_turns


def take_turns(first, second):
    turns = junit_turns([suite_run("a", **first), suite_run("b", **second)], Path("/w"))
    return not turns.get("a", frozenset()).isdisjoint(turns.get("b", ()))


def writes(*globs, **more):
    return {"run": "make test", "junit": list(globs), **more}


@st.composite
def glob_for(draw, path):
    def blurred(name):
        at = draw(st.integers(0, len(name) - 1))
        before, after = name[:at], name[at + 1 :]
        forms = [name, f"{before}*", f"*{after}", f"{before}?{after}", f"{before}[{name[at]}z]{after}"]
        return draw(st.sampled_from(forms))

    parts = list(map(blurred, PurePosixPath(path).parts))
    return "/".join(draw(st.sampled_from([parts, ["**", parts[-1]], [".", *parts]])))


@given(glob_for("out/gpu/unit.xml"), glob_for("out/gpu/unit.xml"))
def test_any_two_globs_that_match_one_file_take_turns(first, second):
    assert take_turns(writes(first), writes(second))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (writes("a.xml"), writes("b.xml"), False),
        (writes("a/*.xml"), writes("b/*.xml"), False),
        (writes("unit-*.xml"), writes("perf-*.xml"), False),
        (writes("r.xml"), writes("r.xml", working_directory="lib"), False),
        (writes("lib/r.xml"), writes("r.xml", working_directory="lib"), True),
        (writes("r.xml"), writes("../r.xml", working_directory="lib"), True),
        (writes("out/*.xml"), {"script": "train.py"}, True),
        (writes("out/r.xml"), {"run": "ctest --output-junit out/r.xml"}, True),
        (writes("out/r.xml"), {"run": "ctest"}, False),
        ({"run": "ctest"}, {"run": "ctest"}, False),
    ],
)
def test_examples(first, second, expected):
    assert take_turns(first, second) == take_turns(second, first) == expected


def test_a_suites_own_widths_take_turns():
    assert junit_turns([suite_run("a", **writes("r.xml", nproc=[1, 2]))], Path("/w"))["a"]
