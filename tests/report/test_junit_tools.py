"""What each tool means by its JUnit file."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.results import passed

from accelci.report.junit_input import read_cases

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def read(text=None):
    if text is not None:
        Path("out.xml").write_text(text)
    return {case.name: case for case in read_cases(Path("out.xml"), "native", passed("native"))}


def summary(cases):
    """Each case's kind and outcome, and the kinds of its failures."""
    return {
        name: " ".join([case.kind.value, case.outcome.value, *(each.kind.value for each in case.failures)])
        for name, case in cases.items()
    }


def output(case):
    return "".join(part.text for part in case.attempts[-1].output)


def test_gtest():
    cases = read("""<testsuites name="AllTests" tests="6" failures="1" errors="0">
      <testsuite name="Gemm" tests="5" failures="1" disabled="1" errors="0">
        <testcase classname="Gemm" name="Square" status="run" result="completed" time="0."/>
        <testcase classname="Gemm" name="OldSkip" status="run" result="skipped"/>
        <testcase classname="Gemm" name="NewSkip" status="run" result="skipped">
          <skipped message="gemm.cc:8&#10;needs bf16&#10;"/></testcase>
        <testcase classname="Gemm" name="DISABLED_Huge" status="notrun" result="suppressed"/>
        <testcase classname="Gemm" name="Odd" status="run" result="completed">
          <failure message="gemm.cc:21&#10;Value of: close&#10;  Actual: false" type="">gemm.cc:21
Value of: close</failure><skipped message="gemm.cc:22&#10;"/></testcase>
        <testcase classname="" name="" status="run" result="completed"><failure message="leak"/></testcase>
      </testsuite>
      <testsuite name="NonTestSuiteFailure" tests="1" failures="1">
        <testcase classname="" name="" status="run" result="completed"><failure message="init"/></testcase>
      </testsuite></testsuites>""")

    assert summary(cases) == {
        "Gemm::Square": "test passed",
        "Gemm::OldSkip": "test skipped",
        "Gemm::NewSkip": "test skipped",
        "Gemm::DISABLED_Huge": "test skipped",
        "Gemm::Odd": "test failed error",
        "(Gemm)": "session failed error",
        "(NonTestSuiteFailure)": "session failed error",
    }
    (failure,) = cases["Gemm::Odd"].failures
    assert (failure.message, failure.path, failure.line) == ("Value of: close Actual: false", "gemm.cc", 21)
    assert (cases["Gemm::NewSkip"].reason, cases["Gemm::DISABLED_Huge"].reason) == ("needs bf16", "disabled")


def test_tests_that_gtest_only_listed_did_not_run():
    cases = read("""<testsuites tests="1" name="AllTests"><testsuite name="Gemm" tests="1">
      <testcase name="Square" file="gemm.cc" line="4"/></testsuite></testsuites>""")

    assert summary(cases) == {"Square": "test skipped"}


@pytest.mark.skipif(not shutil.which("ctest"), reason="needs ctest")
def test_ctest():
    Path("CTestTestfile.cmake").write_text("""
        add_test(good true)
        add_test(bad sh -c "echo wrong sum; exit 3")
        add_test(unbuilt ./unbuilt)
        add_test(no_program ./CTestTestfile.cmake)
        add_test(dependent true)
        add_test(off true)
        add_test(skips sh -c "exit 4")
        set_tests_properties(bad PROPERTIES FIXTURES_SETUP data)
        set_tests_properties(dependent PROPERTIES FIXTURES_REQUIRED data)
        set_tests_properties(off PROPERTIES DISABLED ON)
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 4)
    """)
    subprocess.run(["ctest", "--output-junit", "out.xml"], capture_output=True)

    cases = read()

    assert summary(cases) == {
        "good::good": "test passed",
        "bad::bad": "test failed error",
        "unbuilt::unbuilt": "test failed not-started",
        "no_program::no_program": "test failed not-started",
        "dependent::dependent": "test failed not-started",
        "off::off": "test skipped",
        "skips::skips": "test skipped",
    }
    assert output(cases["bad::bad"]) == "wrong sum"


@pytest.mark.parametrize(
    ("state", "inside", "expected"),
    [
        ('status="fail"', '<failure message="Timeout"/>', "test failed timeout"),
        ('status="fail"', '<failure message="BAD_COMMAND"/>', "test failed not-started"),
        ('status="fail"', "", "test failed error"),
        ('status="notrun"', '<skipped message="Required Files Missing"/>', "test failed not-started"),
        ('status="notrun"', '<skipped message="SKIP_REGULAR_EXPRESSION_MATCHED"/>', "test skipped"),
        ('status="notrun" result="skipped"', '<skipped message="no device"/>', "test skipped"),
        ('status="notrun" result="suppressed"', "", "test skipped"),
        ('status="run" result="interrupted"', "", "session failed error"),
        ('status="notrun" result="cancelled"', "", "session failed not-started"),
    ],
)
def test_the_attributes_of_ctest_and_bazel(state, inside, expected):
    cases = read(
        f'<testsuite><testcase name="t" classname="t" time="1" {state}>{inside}</testcase></testsuite>'
    )

    assert summary(cases) == {"t::t": expected}


@pytest.mark.parametrize(("code", "kind"), [(1, "exit"), (127, "not-started")])
def test_the_file_that_bazel_writes_for_a_test_that_wrote_none(code, kind):
    cases = read(f"""<testsuites><testsuite name="ops/smoke" tests="1" failures="0" errors="1">
      <testcase name="ops/smoke" status="run" time="2"><error message="exited with error code {code}"/>
      </testcase><system-out><![CDATA[no kernel image]]></system-out></testsuite></testsuites>""")

    assert summary(cases) == {"ops/smoke": f"test failed {kind}"}
    assert output(cases["ops/smoke"]) == "no kernel image"


def test_bazels_java_runner_counts_a_failure_in_the_suite_before_it():
    totals = 'hostname="localhost" package="" tests="1" failures="1" errors="0"'
    parent = f'<testsuite name="All" {totals}/>'
    child = f'<testsuite name="A" {totals}><testcase classname="A" name="t"><failure/></testcase></testsuite>'

    assert summary(read(f"<testsuites>{parent}{child}</testsuites>")) == {"A::t": "test failed error"}
    assert summary(read(f"<testsuites>{parent}</testsuites>")) == {"out.xml": "session failed no-result"}


def test_surefires_reruns():
    cases = read("""<testsuite name="io.Ring" tests="3" failures="1" errors="1">
      <testcase classname="io.Ring" name="once"><flakyError type="io.Busy">
        <stackTrace>io.Busy\n\tat io.Ring.once(Ring.java:9)</stackTrace><system-out>port 80</system-out>
      </flakyError></testcase>
      <testcase classname="io.Ring" name="always"><failure message="first"/>
        <rerunFailure message="second"><stackTrace>trace</stackTrace></rerunFailure></testcase>
    </testsuite>""")

    assert summary(cases) == {
        "io.Ring::once": "test flaky error",
        "io.Ring::always": "test failed error error",
    }
    assert (cases["io.Ring::once"].failures[0].message, output(cases["io.Ring::once"])) == (
        "io.Busy",
        "port 80",
    )
    assert [(f.message, f.detail) for f in cases["io.Ring::always"].failures] == [
        ("first", ""),
        ("second", "trace"),
    ]


@pytest.mark.parametrize("name", ["", "io.Ring", "initializationError", "setUpClass"])
def test_an_error_of_a_whole_class_is_no_test(name):
    entry = f'<testcase classname="io.Ring" name="{name}"><error/></testcase>'

    (case,) = read(f'<testsuite name="io.Ring">{entry}</testsuite>').values()

    assert (case.kind.value, case.outcome.value, case.ran) == ("session", "failed", False)


def test_unittest_xml_reporting():
    cases = read("""<testsuites><testsuite name="ops.Add-20300101000000" failures="1" errors="3">
      <testcase classname="ops.Add" name="test_known"><skipped type="XFAIL" message="expected"/></testcase>
      <testcase classname="ops.Add" name="test_fixed"><error type="UnexpectedSuccess"/></testcase>
      <testcase classname="ops.Add" name="test_sizes (n=3)"><failure message="3 != 4"/></testcase>
      <testcase classname="ops.Add" name="test_sizes (n=9)"><skipped type="skip" message="big"/></testcase>
      <testcase classname="" name="setUpClass (ops.Mul)"><error message="no device"/></testcase>
      <testcase classname="" name="setUpModule (slow)"><skipped type="skip"/></testcase>
      <testcase classname="unittest.loader._FailedTest" name="io"><error message="Failed to import"
        type="ImportError">ImportError: Failed to import\nOSError: libx.so</error></testcase>
      <testcase classname="unittest.loader.ModuleSkipped" name="jit"><skipped type="skip"/></testcase>
    </testsuite></testsuites>""")

    assert summary(cases) == {
        "ops.Add::test_known": "test xfailed",
        "ops.Add::test_fixed": "test failed error",
        "ops.Add::test_sizes (n=3)": "test failed error",
        "ops.Add::test_sizes (n=9)": "test skipped",
        "setUpClass (ops.Mul)": "session failed error",
        "setUpModule (slow)": "session skipped",
        "unittest.loader._FailedTest::io": "collection failed import",
        "unittest.loader.ModuleSkipped::jit": "collection skipped",
    }
    assert cases["unittest.loader._FailedTest::io"].failures[0].message == "OSError: libx.so"


def run_pytest(**files):
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    options = ["--continue-on-collection-errors", "--junitxml=out.xml"]
    subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True)
    return read()


def test_pytest():
    cases = run_pytest(
        test_broken="import absent_kernel",
        test_optional="import pytest; pytest.importorskip('absent_kernel')",
        test_run="""
import pytest

@pytest.fixture
def leaky():
    yield
    raise OSError("leak")

def test_twice(leaky): assert 0
@pytest.mark.xfail(run=False)
def test_never(): pass
@pytest.mark.xfail(strict=True)
def test_fixed(): pass
def test_leaves(): pytest.exit("enough", returncode=0)
""",
    )

    assert summary(cases) == {
        "test_broken": "collection failed import",
        "test_optional": "collection skipped",
        "test_run::test_twice": "test failed error error",
        "test_run::test_never": "test skipped",
        "test_run::test_fixed": "test failed error",
        "(pytest)": "session failed error",
    }
    assert cases["test_broken"].failures[0].message == "ModuleNotFoundError: No module named 'absent_kernel'"


def test_pytests_internal_error_is_no_test():
    cases = run_pytest(conftest="def pytest_runtest_logfinish(): 1 / 0", test_a="def test_a(): pass")

    assert summary(cases) == {"test_a::test_a": "test passed", "pytest::internal": "session failed error"}


def test_a_suites_own_error_fails_with_its_output():
    cases = read("""<testsuites><testsuite name="gpu"><testsuite name="fft" errors="1"><testcase name="a"/>
      <error message="driver lost"/><system-err>Xid 79</system-err></testsuite></testsuite></testsuites>""")

    assert summary(cases) == {"(gpu/fft)": "session failed error", "a": "test passed"}
    assert (output(cases["(gpu/fft)"]), output(cases["a"])) == ("Xid 79", "")


@pytest.mark.parametrize(
    "text",
    [
        '<testsuite failures="1"><testcase name="a"/></testsuite>',
        '<testsuites errors="1"><testsuite errors="0"><testcase name="a"/></testsuite></testsuites>',
        '<testsuite failures="1" errors="1"><testcase name="a"><failure/></testcase></testsuite>',
        '<testsuites><testsuite errors="1"/><testcase name="a"><failure/></testcase></testsuites>',
    ],
)
def test_totals_may_not_count_failures_that_nothing_shows(text):
    cases = read(text)

    assert summary(cases)["out.xml"] == "session failed no-result"
    assert "a" in cases


def test_one_name_in_different_suites_is_different_tests():
    cases = read("""<testsuites>
      <testsuite name="fp16"><testcase name="sum"><failure/></testcase><testcase name="max"/></testsuite>
      <testsuite name="fp32"><testcase name="sum"/></testsuite>
      <testsuite name="Io-20300101000000"><testcase name="read"/></testsuite>
      <testsuite name="Io-20300101000007"><testcase name="read"><skipped/></testcase></testsuite>
    </testsuites>""")

    assert summary(cases) == {
        "sum[fp16]": "test failed error",
        "max": "test passed",
        "sum[fp32]": "test passed",
        "read": "test passed",
    }
