"""The options of `accelci run` that narrow or change a run, and `accelci logs`."""

import shutil
import sys

import pytest

from accelci.execution.outcomes.outputs import timings_cache
from accelci.results_file import read_results

BROKEN_WHILE = """
    def broken(name):
        return Path(f"broken-{name}").exists()
"""


def ran(run):
    return sorted((case.name.rpartition("::")[2], case.nproc) for case in run.result.cases)


def test_pytests_arguments_narrow_the_suites_own_and_leave_out_scripts(project):
    project.tests("def test_a_fast(): pass\ndef test_a_slow(): assert 0\ndef test_b(): assert 0")
    project.tests("def test_c(): assert 0", "test_other.py")
    project.script("sys.exit(1)")
    project.configure(
        one={"pytest": "test_it.py -k 'not slow'", "nproc": 1},
        two={"pytest": "test_other.py --junitxml=empty.xml", "nproc": 1},
        launch={"script": "script.py", "nproc": 1},
    )
    run = project.run("--", "-k", "test_a")
    assert (run.code, run.outcomes) == (0, {"test_a_fast": "passed"})
    assert "left out: launch" in run.output
    assert project.accelci("gate").code == 1
    refused = project.run("-k", "test_a")
    assert (refused.code, "accelci run --target cpu -- -k test_a" in refused.output) == (2, True)


def test_x_stops_every_suite_and_stage(project):
    project.tests("def test_a(): assert 0\ndef test_b(): assert 0")
    project.configure(
        devices=1,
        one={"pytest": "test_it.py", "nproc": 1},
        two={"pytest": "test_it.py", "nproc": 1},
        late={"run": "touch ran", "nproc": 1, "setup": "touch ran"},
    )
    run = project.run("--setup", "--", "-x")
    assert (run.code, [case.outcome.value for case in run.result.cases].count("failed")) == (1, 1)
    assert not (project.path / "ran").exists()


def test_failed_narrows_to_what_still_fails_and_the_full_run_is_kept(project):
    project.tests(
        BROKEN_WHILE
        + """
    def test_good():
        print("in the full run")
        Path(os.environ["ACCELCI_ARTIFACTS"], "good.txt").touch()
    def test_wide(): assert not broken("wide") or "," not in os.environ["ACCELCI_DEVICES"]
    def test_last(): assert not broken("last")
    """
    )
    project.write(
        "test_import.py", "import os\nassert not os.path.exists('broken-import')\ndef test_new(): pass"
    )
    project.configure(
        unit={"pytest": ".", "nproc": [1, 2], "find-culprits": False},
        shell={"run": "! test -e broken-shell", "nproc": 1},
        after={"run": "true", "nproc": 1, "needs": "shell"},
    )
    assert "holds no results" in project.run("--failed").output
    for name in ("wide", "last", "import", "shell"):
        project.write(f"broken-{name}", "")
    full = project.run()
    timings = timings_cache(project.path).read_bytes()

    (project.path / "broken-last").unlink()
    assert project.run("--test", "test_it.py::test_last").code == 0
    (project.path / "broken-import").unlink()
    (project.path / "broken-shell").unlink()
    again = project.run("--failed")
    assert ran(again) == [("after", 1), ("shell", 1), ("test_new", 1), ("test_new", 2), ("test_wide", 2)]
    assert project.run("--no-such-option").code == 2
    (project.path / "broken-wide").unlink()
    last = project.run("--", "--lf")
    assert (last.code, ran(last)) == (0, [("test_wide", 2)])
    assert "No failure is left" in project.run("--failed").output

    kept = project.out / "last-full-run"
    assert read_results(kept / "results.json") == full.result
    for folder, result in ((kept, full.result), (project.out, last.result)):
        assert {str(path.relative_to(folder)) for path in folder.glob("logs/*/*")} == result.logs.keys()
    assert [path.is_relative_to(kept) for path in project.out.rglob("good.txt")] == [True, True]
    assert "in the full run" in project.accelci("logs", "test_good").output
    assert timings_cache(project.path).read_bytes() == timings
    assert project.accelci("gate").code == 1

    assert project.run().code == 0
    assert not kept.exists()
    assert project.run("--suite", "shell").code == 0
    assert project.accelci("gate").code == 0


def test_failed_takes_one_job_after_another_from_a_download(project):
    project.configure(
        top={"axes": {"mode": ["a", "b", "c"]}}, s={"run": "test -e $ACCELCI_AXIS_MODE", "nproc": 1}
    )
    project.write("a", "")
    for mode in "abc":
        project.run("--axis", f"mode={mode}", "--out", f"download/job-{mode}")
    assert project.accelci("gate", "download/job-a").code == 1, "one job does not answer for the others"
    project.write("b", "")
    first = project.accelci("run", "--failed-from", "download")
    assert (first.code, first.result.axes) == (0, {"mode": "b"})
    assert "1 earlier failure(s) have not passed yet" in first.output
    second = project.accelci("run", "--failed")
    assert (second.code, second.result.axes) == (1, {"mode": "c"})


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["mood=a"], "Did you mean 'mode'?"),
        (["mode=z"], "Use one of: a, b."),
        (["mode"], "NAME=VALUE"),
        (["mode=b", "python=2.7"], "No job of target 'cpu' has"),
    ],
)
def test_an_axis_must_name_a_job(project, axes, message):
    top = {"axes": {"mode": ["a", "b"], "python": ["2.7", "3"]}, "exclude": [{"mode": "b", "python": "2.7"}]}
    project.configure(top=top, s={"run": "true", "nproc": 1})
    run = project.run(*(f"--axis={axis}" for axis in axes))
    assert (run.code, message in run.output) == (2, True)


def test_another_python_than_the_axis_names_is_noted_and_answers_for_no_job(project):
    project.configure(top={"axes": {"python": ["2.7"]}}, s={"script": "script.py", "nproc": 1})
    project.script("")
    run = project.run("--axis", "python=2.7")
    assert (run.code, "This job has Python 2.7 in CI" in run.output) == (0, True)
    assert project.accelci("gate").code == 1


def test_list_takes_paths_as_a_shell_completes_them_and_changes_nothing(project):
    body = "def test_one(): Path('ran').touch()\n@pytest.mark.nproc(4)\ndef test_wide(): pass"
    for name in ("a/test_a.py", "b/test_b.py", "test_c.py", "test_d.py"):
        project.tests(body.replace("one", name[-4]), f"pkg/tests/{name}")
    project.write("pkg/tests/pytest.ini", "[pytest]")
    project.script("Path('ran').touch()", "tools/train.py")
    project.configure(
        unit={"pytest": "tests --junitxml=ran", "nproc": 2, "working-directory": "pkg"},
        train={"script": "tools/train.py --steps 1", "nproc": [1, 2]},
        other={"run": "touch ran", "nproc": 1},
    )
    project.write("accelci-results/results.json", '{"format":2,"job":"j","target":"cpu","backend":"cpu"}')
    paths = ["./pkg/tests/a/", f"{project.path}/pkg/tests/b/test_b.py::test_b", "./tools/train.py"]
    run = project.run("--list", *(f"--test={path}" for path in paths), "--", "tests/test_c.py::test_c")
    assert (run.code, run.result.job) == (0, "j")
    assert sorted(" ".join(line.split()[:6]) for line in run.output.splitlines()) == [
        "5 tests would run on cpu.",
        "train nproc 1 train",
        "train nproc 2 train",
        "unit nproc 2 a/test_a.py::test_a",
        "unit nproc 2 b/test_b.py::test_b",
        "unit nproc 2 test_c.py::test_c",
        "unit nproc 4 a/test_a.py::test_wide (will not",
    ]
    assert list(project.path.rglob("ran")) == []
    project.run("--suite", "other")
    refused = project.run("--list", "--", "--maxfail=many")
    assert (refused.code, refused.outcomes) == (2, {"other": "passed"})


FAILS_SECOND_TIME = """
    @pytest.mark.nproc(2)
    @pytest.mark.flaky(reruns=1)
    def test_flaky(rank):
        with open(f"runs-{rank}", "a") as file:
            print(os.environ["PYTHONHASHSEED"], file=file)
        number = len(Path(f"runs-{rank}").read_text().split())
        print(f"run {number} of rank {rank}")
        dist.barrier()
        assert number != 2
"""


def test_repeat_tallies_every_round_and_a_retry_hides_nothing(project):
    project.tests(FAILS_SECOND_TIME + "\n    def test_steady(): pass")
    project.configure(unit={"pytest": ".", "nproc": 1, "retries": 2, "find-culprits": False})
    run = project.run("--repeat", 3)
    assert (run.code, run.outcomes) == (1, {"test_flaky": "failed", "test_steady": "passed"})
    assert ("(failed 1 of 3 runs)" in run.output, "(failed 0 of 3 runs)" in run.output) == (True, True)
    seeds = (project.path / "runs-0").read_text().split()
    assert (len(seeds), len(set(seeds)), str(run.case("test_flaky").seed)) == (4, 3, seeds[1])
    shown = project.accelci("logs", "test_flaky", "--rank", 1).output
    assert [line.strip() for line in shown.splitlines() if "of rank" in line] == [
        f"run {number} of rank 1" for number in (1, 2, 3, 4)
    ]

    for path in project.path.glob("runs-*"):
        path.unlink()
    stopped = project.run("--repeat", 50, "--test", "test_it.py::test_flaky", "--", "-x")
    assert (stopped.code, stopped.case("test_flaky").repeats.runs) == (1, 2)


def test_logs_shows_passing_tests_scripts_and_retries_in_one_process(project):
    project.tests(
        """
        def test_before(): print("not this\\n=== a heading of its own\\nnor this")
        def test_again():
            is_first = not Path("seen").exists()
            Path("seen").touch()
            assert not is_first
            print("only the second try")
        """
    )
    project.script("print('launched', rank)")
    project.configure(
        unit={"pytest": ".", "nproc": 1, "retries": 1, "spread": False},
        launch={"script": "script.py", "nproc": 2},
    )
    assert project.run().code == 0
    first, second = project.accelci("logs", "test_it.py::test_again").output.split("attempt 2 of 2")
    assert ("printed nothing" in first, "only the second try" in second, "not this" in first) == (
        True,
        True,
        False,
    )
    assert "nor this" in project.accelci("logs", "test_before").output
    assert project.accelci("logs", "launch").output.count("    launched") == 2
    assert project.accelci("logs", "nothing").code == 2
    shutil.rmtree(project.out / "logs")
    assert "its log is not here" in project.accelci("logs", "launch").output


def test_a_failure_outlasts_other_partial_runs_and_a_refused_full_one(project):
    project.configure(a={"run": "! test -e broken", "nproc": 1}, b={"run": "true", "nproc": 1})
    assert project.run().code == 0
    broken = project.write("broken", "")
    assert project.run("--suite", "a").code == 1
    assert project.run("--suite", "b").code == 0
    gate = project.accelci("gate")
    assert (gate.code, "accelci run --failed" in gate.output) == (1, True)
    assert project.accelci("report", "accelci-results", "--no-plan").code == 1
    broken.unlink()
    assert ran(project.run("--failed")) == [("a", 1)]
    assert project.accelci("gate").code == 0

    broken.touch()
    full = project.run()
    refused = project.accelci("run", "--target", "mistyped")
    assert (refused.code, refused.result) == (2, full.result)


def test_a_run_on_another_python_keeps_the_full_run_and_its_failures(project):
    here = f"{sys.version_info.major}.{sys.version_info.minor}"
    project.configure(top={"axes": {"python": [here, "2.7"]}}, s={"run": "test -e fixed", "nproc": 1})
    full = project.run("--axis", f"python={here}")
    project.write("fixed", "")
    other = project.run("--axis", "python=2.7")
    assert read_results(project.out / "last-full-run/results.json") == full.result
    assert [rerun.suite for rerun in other.result.earlier_failures] == ["s"]
    whole = project.run("--axis", f"python={here}")
    assert not (project.out / "last-full-run").exists() and not whole.result.earlier_failures


def test_repeat_counts_a_retry_that_a_commands_own_junit_file_reports(project):
    flaky = '<testcase classname="C" name="t"><flakyFailure message="once"/></testcase>'
    project.write("made.txt", f'<testsuite name="s">{flaky}</testsuite>')
    project.configure(s={"run": "cp made.txt report.xml", "junit": "report.xml", "nproc": 1})
    assert project.run().code == 0
    repeated = project.run("--repeat", 2)
    assert (repeated.code, "(failed 2 of 2 runs)" in repeated.output) == (1, True)
