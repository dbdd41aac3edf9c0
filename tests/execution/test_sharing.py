"""Tests that share devices, and the recovery when they take each other's memory or files."""

import json
from pathlib import Path

import pytest
from support import fake_gangs, results
from support.fake_gangs import Job
from support.suites import outcomes_by_suite, pytest_in

from accelci.config import parse_config
from accelci.errors import UsageError
from accelci.report.evidence import Evidence
from accelci.report.usage import usage
from accelci.report.verdict import assess
from accelci.results import Conflict, Outcome, Verdict
from accelci.worker.protocol import PytestOptions

IN_CLASSES = {f"{file}.py::{scope}::test[{n}]": 0 for file in "ab" for scope in "XY" for n in range(3)}


def cases_of(job, folder):
    return {case.name: case for case in fake_gangs.run(job, folder).cases}


def slow_job(devices, tests=IN_CLASSES, **fields):
    return Job(devices, tests, seconds=2.0, **fields)


@pytest.mark.parametrize(
    ("devices", "share", "workers", "on_a_device", "at_once"),
    [
        (1, None, 4, 4, 4),
        (2, None, 4, 2, 4),
        (4, None, 2, 1, 2),
        (2, 3, 0, 3, 6),
        (2, 1, 4, 1, 2),
        (2, None, 0, 1, 2),
    ],
)
def test_free_devices_come_first_and_the_limits_hold(tmp_path, devices, share, workers, on_a_device, at_once):
    job = slow_job(devices, share=share, options=PytestOptions(workers=workers))
    assert {case.outcome for case in cases_of(job, tmp_path).values()} == {Outcome.PASSED}
    assert (job.most_on_a_device, set(job.workers.values())) == (on_a_device, set(range(at_once)))


@pytest.mark.parametrize(
    ("dist", "processes"), [("", 6), ("worksteal", 6), ("loadscope", 4), ("loadfile", 2)]
)
def test_the_dist_mode_decides_what_stays_in_one_process(tmp_path, dist, processes):
    job = slow_job(1, options=PytestOptions(workers=6, dist=dist))
    fake_gangs.run(job, tmp_path)
    assert len(set(job.workers.values())) == processes
    scopes = {(name.rpartition("::")[0], worker) for name, worker in job.workers.items()}
    assert processes == 6 or len(scopes) == 4


def test_marked_tests_share_too_and_tiny_tests_start_no_second_process(tmp_path):
    marked, tiny = slow_job(2, dict.fromkeys(IN_CLASSES, 2), share=3), Job(1, IN_CLASSES, share=8)
    for job in (marked, tiny):
        assert fake_gangs.run(job, tmp_path).verdict() is Verdict.PASSED
    assert (marked.most_on_a_device, tiny.most_on_a_device) == (3, 1)


@pytest.mark.parametrize("dist", ["load", "loadfile"])
@pytest.mark.parametrize(
    ("act", "outcome"), [("needs the memory", Outcome.FLAKY), ("too large", Outcome.FAILED)]
)
def test_a_test_that_runs_out_of_memory_while_sharing_gets_one_try_alone(tmp_path, dist, act, outcome):
    name, options = "a.py::X::test[1]", PytestOptions(workers=3, dist=dist)
    job = slow_job(1, acts={(name, 0): act}, options=options, find_culprits=False)
    cases = cases_of(job, tmp_path)
    case = cases.pop(name)
    assert (case.outcome, [attempt.conflict for attempt in case.attempts]) == (
        outcome,
        [Conflict.MEMORY, None],
    )
    assert "out of memory on shared devices" in case.reason
    assert {each.outcome for each in cases.values()} == {Outcome.PASSED}
    assert job.started.count("a.py::X::test[0]") == (2 if dist == "loadfile" else 1)


def test_a_test_that_had_its_devices_to_itself_gets_no_such_try(tmp_path):
    name = "a.py::X::test[1]"
    case = cases_of(slow_job(2, acts={(name, 0): "too large"}), tmp_path)[name]
    assert (case.outcome, len(case.attempts)) == (Outcome.FAILED, 1)


@pytest.mark.parametrize(
    ("act", "change", "outcome"),
    [
        ("needs the folder", "made 1 /repo/cache", Outcome.FLAKY),
        ("needs the folder", "made 1 /repo/logs", Outcome.FAILED),
        ("lacks a folder", "removed 1 /repo/data", Outcome.FAILED),
    ],
)
def test_a_file_error_is_tried_again_apart_and_only_a_pass_blames_spreading(tmp_path, act, change, outcome):
    for gang, entry in (("gang", "started-in 0 /repo"), ("2", change)):
        (tmp_path / gang).mkdir()
        (tmp_path / gang / "changed-paths").write_text(f"{entry}\0")
    name = "b.py::X::test[0]"
    result = fake_gangs.run(slow_job(2, acts={(name, 0): act}), tmp_path)
    assert {case.name: case.outcome for case in result.cases if case.outcome is not Outcome.PASSED} == {
        name: outcome
    }
    assert any("spread: false" in fault.fix for fault in result.faults) == (outcome is Outcome.FLAKY)


def test_a_clash_with_no_fixture_in_it_stays_a_failure_and_names_its_cure(tmp_path):
    name = "b.py::X::test[0]"
    case = cases_of(slow_job(2, acts={(name, 0): "needs the file"}), tmp_path)[name]
    assert (case.outcome, "spread: false" in case.reason) == (Outcome.FAILED, True)


def test_time_on_shared_devices_counts_once():
    spans = [(0, 10), (2, 3), (8, 7), (20, 5)]
    cases = [
        results.passed(f"a.py::{n}", start=start, seconds=seconds) for n, (start, seconds) in enumerate(spans)
    ]
    (used,) = usage(assess(Evidence(results=[results.job("cuda", cases)])))
    assert used.busy == 2 * 20


@pytest.mark.parametrize("suite", ["script: a.py, share: 2", "pytest: a.py, share: 2, spread: false"])
def test_share_is_refused_where_it_can_do_nothing(suite):
    text = f"targets: {{cpu: {{runs-on: any, devices: 2}}}}\nsuites: {{unit: {{nproc: 1, {suite}}}}}"
    with pytest.raises(UsageError, match="share"):
        parse_config(text.encode(), Path("accelci.yml"))


WORKERS_CONFTEST = """
    import os
    AT_IMPORT = os.environ.get("PYTEST_XDIST_WORKER", "controller")

    def pytest_xdist_auto_num_workers(): return 5
    def pytest_configure_node(node): node.workerinput["greeting"] = f"hello {node.gateway.id} {AT_IMPORT}"
"""
# Each test waits for the other, so they must run at once.
MEETS = """
    import json, os, time, pytest

    @pytest.mark.parametrize("n", range(2))
    def test_meet(n, request, worker_id, testrun_uid, tmp_path_factory, tmp_path):
        given, common = request.config.workerinput, tmp_path_factory.getbasetemp().parent
        assert given["greeting"] == f"hello {worker_id} controller"
        assert (given["workercount"], os.environ["PYTEST_XDIST_WORKER_COUNT"]) == (2, "2")
        (common / f"here-{n}").touch()
        while not (common / f"here-{1 - n}").exists():
            time.sleep(0.02)
        with open(f"seen-{n}", "w") as file:
            json.dump([worker_id, os.environ["PET_MASTER_PORT"], str(tmp_path), testrun_uid], file)
"""
OWNS_A_FOLDER = """
    import os, shutil, time, pytest

    @pytest.fixture(scope="session", autouse=True)
    def folder():
        try:
            os.mkdir("work")
        except FileExistsError:
            open("clashed", "w").close()
            raise
        while not os.path.exists("clashed"):
            time.sleep(0.02)
        yield
        shutil.rmtree("work")
"""


def test_processes_stand_in_for_xdists_workers_and_basetemp_is_honoured(project):
    for name in ("auto", "key"):
        project.write(f"{name}/conftest.py", WORKERS_CONFTEST)
        project.write(f"{name}/test_it.py", MEETS)
    project.write("auto/pytest.ini", "[pytest]\naddopts = -n auto --maxprocesses 2")
    project.write("plain/test_it.py", "def test_keeps(tmp_path): (tmp_path / 'kept').touch()")
    stale = project.write("plain/base/stale", "")
    project.configure(
        1,
        auto=pytest_in("auto", "--dist worksteal", nproc=1, timeout=60),
        key=pytest_in("key", "--basetemp=base", nproc=1, share=2, timeout=60),
        plain=pytest_in("plain", "--basetemp=base", nproc=1),
    )
    assert project.run().code == 0
    for name in ("auto", "key"):
        seen = [json.loads((project.path / name / f"seen-{n}").read_text()) for n in range(2)]
        ids, ports, folders, runs = map(set, zip(*seen, strict=True))
        assert (ids, len(ports), len(folders), len(runs)) == ({"gw0", "gw1"}, 2, 2, 1)
    assert {path.name for path in project.path.glob("key/base/popen-*")} == {"popen-gw0", "popen-gw1"}
    assert (stale.exists(), (stale.parent / "test_keeps0/kept").exists()) == (False, True)


def test_a_session_fixture_that_owns_a_fixed_folder_keeps_its_suite_on_one_gang(project):
    project.write("conftest.py", OWNS_A_FOLDER)
    for name in "ab":
        project.write(f"test_{name}.py", f"import os\ndef test_{name}(): assert os.path.isdir('work')")
    project.configure(unit=pytest_in(".", nproc=1, timeout=60))
    run = project.run()
    assert (run.code, sorted(outcomes_by_suite(run)["unit"].values())) == (0, ["flaky", "passed"])
    assert "spread: false" in run.result.faults[0].fix
