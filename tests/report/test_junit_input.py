import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.results import passed

from accelci.report.junit_input import is_junit, read_cases, worse
from accelci.results import CaseKind, FailureKind, Outcome

TESTS = """
import pytest

@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError("teardown")

def test_pass(): pass
def test_pass_then_error(bad_teardown): pass
def test_fail_then_error(bad_teardown): assert 1 == 2
def test_skip_then_error(bad_teardown): pytest.skip("no")
def test_skip(): pytest.skip("no device")
@pytest.mark.xfail
def test_xfail(): assert False
"""


def read(path):
    return read_cases(path, "legacy", passed("legacy", nproc=4))


def test_pytests_own_file_gives_one_case_per_test_with_its_worst_outcome(in_empty_folder):
    (in_empty_folder / "test_it.py").write_text(TESTS)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--junitxml=out.xml"], capture_output=True)

    cases = {case.name.removeprefix("test_it::test_"): case for case in read(in_empty_folder / "out.xml")}

    assert {name: case.outcome.value for name, case in cases.items()} == {
        "pass": "passed",
        "pass_then_error": "failed",
        "fail_then_error": "failed",
        "skip_then_error": "failed",
        "skip": "skipped",
        "xfail": "xfailed",
    }
    failure = cases["fail_then_error"].failures[0]
    assert (failure.message, failure.path, failure.line) == ("assert 1 == 2", "test_it.py", 11)
    assert (cases["skip"].reason, cases["pass"].nproc, cases["pass"].suite) == ("no device", 4, "legacy")


def test_other_launchers_files_are_read_as_they_come(tmp_path):
    (tmp_path / "a.xml").write_bytes(
        b'\xef\xbb\xbf<?xml version="1.0"?>\r\n<testsuites tests="99"><testsuite><testsuite>'
        b'<testcase name="a" time="1,200.5"><error>\x1b[31mboom\x00</error></testcase>'
        b'<testcase name="b" time="nan"><flakyFailure message="once"/></testcase>'
        b'<testcase name="c" status="notrun"/></testsuite></testsuite></testsuites>'
    )

    a, b, c = read(tmp_path / "a.xml")

    assert (a.outcome, a.duration, a.failures[0].message) == (Outcome.FAILED, 1200.5, "boom")
    assert (b.outcome, b.duration, c.outcome) == (Outcome.FLAKY, 0, Outcome.SKIPPED)


@pytest.mark.parametrize(
    "text",
    [
        "",
        '<testsuite><testcase name="a"/>',
        "<html/>",
        '<!DOCTYPE a [<!ENTITY b "c">]><testsuite/>',
        '<?xml version="1.0" encoding="no-such"?><testsuite/>',
        '<?xml version="1.0" encoding="US-ASCII"?><testsuite name="ß"/>',
    ],
)
def test_a_file_that_cannot_be_read_is_a_failure(tmp_path, text):
    (tmp_path / "a.xml").write_text(text, "utf-8")

    (case,) = read(tmp_path / "a.xml")

    assert (case.kind, case.outcome) == (CaseKind.SESSION, Outcome.FAILED)
    assert case.failures[0].kind is FailureKind.NO_RESULT
    assert "is not a whole JUnit file" in case.failures[0].message


CLEAN = """<?xml version="1.0" encoding="utf-8"?>
<testsuite>
  <testcase name="größe_张" time="1.5"><failure message="boom">a\nb</failure></testcase>
</testsuite>
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("utf-8", "UTF-16").encode("utf-16"),
        CLEAN.replace("utf-8", "UTF-16").encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("failure", "Failure")
        .replace("testcase name", "TestCase NAME")
        .replace("testcase", "TestCase")
        .encode(),
        CLEAN.replace("<testsuite>", '<testsuite xmlns="urn:junit">').encode(),
        CLEAN.replace("boom", "&#x1B;[31mbo&#0;om&#27;[0m").encode(),
        CLEAN.replace("1.5", "1,5").encode(),
    ],
    ids=[
        "UTF-16",
        "UTF-16BE",
        "BOM and CRLF",
        "letter case",
        "namespace",
        "escaped colours",
        "decimal comma",
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "clean.xml").write_text(CLEAN, "utf-8")
    (tmp_path / "saved.xml").write_bytes(saved)

    (case,) = read(tmp_path / "saved.xml")

    assert [case] == read(tmp_path / "clean.xml")
    assert (case.name, case.outcome, case.duration) == ("größe_张", Outcome.FAILED, 1.5)


@pytest.mark.parametrize(
    ("inside", "words"),
    [("<a>" * 100, "nests deeper"), ("<a/>" * 1000, "1,000 elements")],
    ids=["deep", "long"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, inside, words):
    monkeypatch.setattr("accelci.report.junit_input.document.MAX_ELEMENTS", 1000)
    (tmp_path / "a.xml").write_text(f"<testsuite>{inside}")

    assert words in read(tmp_path / "a.xml")[0].failures[0].message


@pytest.mark.parametrize(
    ("encoding", "names"), [("windows-1252", "€£"), ("KOI8-R", "жщ"), ("ISO-8859-2", "łő"), ("UTF-16", "āĂ")]
)
def test_the_declaration_names_the_encoding(tmp_path, encoding, names):
    cases = "".join(f'<testcase name="{name}"/>' for name in names)
    text = f'<?xml version="1.0" encoding="{encoding}"?><testsuite>{cases}</testsuite>'
    (tmp_path / "a.xml").write_text(text, encoding)

    assert [case.name for case in read(tmp_path / "a.xml")] == list(names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("<testsuites/>", True), ('<?xml version="1.0"?><te', True), ("<coverage/>", False), ("<报告/>", False)],
)
def test_other_xml_in_a_folder_is_told_apart(tmp_path, encoding, text, expected):
    (tmp_path / "a.xml").write_text(text, encoding)

    assert is_junit(tmp_path / "a.xml") is expected


def test_merging_two_failed_entries_keeps_what_may_not_be_excused(tmp_path):
    def entry(rest):
        (tmp_path / "a.xml").write_text(f'<testsuite><testcase name="t" {rest}</testsuite>')
        return read(tmp_path / "a.xml")[0]

    failed, cancelled = entry('><failure message="off"/></testcase>'), entry('result="cancelled"/>')

    for merged in (worse(failed, cancelled), worse(cancelled, worse(failed, entry("/>")))):
        assert merged.kind is CaseKind.SESSION
        assert sorted(failure.kind.value for failure in merged.failures) == ["error", "not-started"]


CHILDREN = st.lists(
    st.sampled_from(["failure", "error", "skipped", "flakyFailure", "system-out"]), max_size=3
)
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["name", "classname", "status", "result", "time", "failures", "errors"]),
    st.sampled_from(["", "a", "b", "0", "2", "-1", "1e999", "notrun", "skipped", "fail", "setUpClass"]),
).map(lambda values: "".join(f' {name}="{value}"' for name, value in values.items()))
CASES = st.builds(
    lambda attributes, tags: f"<testcase{attributes}>{''.join(f'<{tag}/>' for tag in tags)}</testcase>",
    ATTRIBUTES,
    CHILDREN,
)
TREES = st.recursive(
    CASES | st.just("<error/>"),
    lambda inner: st.builds(
        lambda attributes, parts: f"<testsuite{attributes}>{''.join(parts)}</testsuite>",
        ATTRIBUTES,
        st.lists(inner, max_size=4),
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(tree=TREES)
def test_no_failure_in_a_file_is_lost(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "generated.xml"
    path.write_text(f"<testsuites>{tree}</testsuites>")

    cases = read(path)

    failed = [case for case in cases if case.outcome is Outcome.FAILED]
    assert failed or not any(mark in tree for mark in ("<failure/>", "<error/>"))
    assert all(case.failures for case in failed)
    assert len({case.name for case in cases}) == len(cases)
