"""`--out` keeps others' files, outlasts its own removal, and never shows an earlier run's green."""

import json
import os
import resource
import shutil
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support.project import junit_outcomes

from accelci.cli import main
from accelci.errors import UsageError
from accelci.execution.gangs.logs import Logs
from accelci.execution.outcomes.outputs import OutputFolder
from accelci.results import Case, JobResult, Outcome, Verdict
from accelci.results_file import read_results

FOREIGN = [
    ("results.json", '{"loss": 0.25}'),
    ("results.json", '{"format":1,"job":"training","loss":0.25}'),
    ("results.json", "epoch 1\nepoch 2\n"),
    ("results.json", "[" * 100_000),
    (
        "junit.xml",
        "<?xml version='1.0' encoding='utf-8'?>\n<testsuites name=\"pytest tests\"><testsuite/></testsuites>",
    ),
]


def green():
    case = Case(suite="unit", name="test_a.py::test_a", nproc=1, outcome=Outcome.PASSED)
    return JobResult(job="cpu", target="cpu", backend="cpu", finished=True, cases=[case])


def fail(error):
    raise error


def finish_a_run(path):
    folder = OutputFolder(path)
    (log,) = Logs(folder.path, fail).for_gang("unit", 1, "unit on 0")
    log.write(b"hello\n")
    log.close()
    folder.finish(green())


def files_in(path):
    return {str(file.relative_to(path)): file.read_text() for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def out(tmp_path):
    """The folder of a green run."""
    finish_a_run(tmp_path / "out")
    assert set(files_in(tmp_path / "out")) == {"results.json", "junit.xml", "logs/unit/1-rank0.log"}
    return tmp_path / "out"


@pytest.mark.parametrize(("name", "text"), FOREIGN, ids=range(len(FOREIGN)))
def test_a_foreign_file_refuses_the_run_and_is_all_that_stays(out, name, text):
    (out / name).write_text(text)
    with pytest.raises(UsageError, match=name):
        OutputFolder(out)
    assert files_in(out) == {name: text}


@pytest.mark.parametrize("name", ["results.json", "junit.xml"])
@pytest.mark.parametrize("kind", ["link", "dangling link", "folder", "pipe"])
def test_what_is_no_plain_file_is_not_ours(out, tmp_path, name, kind):
    archived = (out / name).rename(tmp_path / "archived")
    make = {
        "link": lambda path: path.symlink_to(archived),
        "dangling link": lambda path: path.symlink_to("nowhere"),
        "folder": os.mkdir,
        "pipe": os.mkfifo,
    }
    make[kind](out / name)
    with pytest.raises(UsageError, match=name):
        OutputFolder(out)
    assert os.path.lexists(out / name) and archived.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: json.dumps(
            json.loads(text) | {"format": 77, "cases": {"new": 1}}, indent=2, sort_keys=True
        ),
    ],
    ids=["cut short", "empty", "newer"],
)
def test_our_own_files_go_even_if_the_results_cannot_be_read(out, change):
    (out / "results.json").write_text(change((out / "results.json").read_text()))
    OutputFolder(out)
    assert files_in(out) == {}


def test_the_unmarked_files_of_format_1_go(out):
    logs = {"logs/unit/1-rank0.log": "unit on 0, rank 0", "../notes.txt": ""}
    old = {"format": 1, "job": "cpu", "target": "cpu", "backend": "cpu", "logs": logs}
    (out / "results.json").write_text(json.dumps(old))
    (out / "junit.xml").write_text(
        "<?xml version='1.0' encoding='utf-8'?>\n"
        '<testsuites name="cpu" tests="1" failures="0" errors="0" skipped="0" time="0.010">'
        '<testsuite name="unit" hostname="box" tests="1" /></testsuites>'
    )
    for name in logs:
        (out / name).write_text("hello")
    OutputFolder(out)
    assert (files_in(out), (out / "../notes.txt").exists()) == ({}, True)


def test_logs_go_around_the_files_and_links_of_others(out, tmp_path):
    (tmp_path / "data").write_text("mine")
    (out / "logs/unit/1-rank0.log").write_text("mine")
    (out / "logs/unit/2-rank0.log").symlink_to(tmp_path / "data")
    (out / "logs/unit/3-rank0.log").symlink_to(tmp_path / "absent")
    finish_a_run(out)
    finish_a_run(out)
    assert files_in(out / "logs/unit") == {
        "1-rank0.log": "mine",
        "2-rank0.log": "mine",
        "4-rank0.log": "=== accelci log: unit on 0, rank 0\nhello\n",
    }
    assert not (tmp_path / "absent").exists()


def test_logs_behind_a_link_stay(out, tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "second/logs").symlink_to(out / "logs")
    before = files_in(out)
    finish_a_run(tmp_path / "second")
    assert files_in(out).items() > before.items()


def test_a_file_that_takes_an_open_logs_place_is_not_written_to(tmp_path):
    (log,) = Logs(tmp_path, fail).for_gang("unit", 1, "unit")
    (tmp_path / "logs/unit/1-rank0.log").write_text("mine")
    log.write(b"more")
    log.close()
    assert files_in(tmp_path) == {"logs/unit/1-rank0.log": "mine"}


def test_removed_logs_come_back_whole(tmp_path):
    logs = Logs(tmp_path / "out", fail)
    (ended,), (running,), (remover,) = (logs.for_gang(suite, 1, suite) for suite in "abc")
    for log in (ended, running, remover):
        log.write(b"before ")
    ended.close()
    shutil.rmtree(tmp_path / "out")
    for log in (running, remover):
        log.write(b"between ")
    remover.close()
    running.write(b"after")
    running.close()
    texts = [(tmp_path / "out" / name).read_text().partition("\n")[2] for name in logs.titles]
    assert texts == ["before ", "before between after", "before between "]


def test_a_checkpoint_outlasts_the_removal_of_a_linked_folder(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    folder = OutputFolder(tmp_path / "link")
    shutil.rmtree(tmp_path / "real")
    folder.save(green())
    assert read_results(tmp_path / "link/results.json") == green()


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_checkpoint_that_a_test_has_written_to_is_the_tests(tmp_path, mode):
    folder = OutputFolder(tmp_path)
    folder.save(green())
    with (tmp_path / "results.json").open(mode) as theirs:
        theirs.write("loss")
        theirs.flush()
        folder.save(green())
    assert (tmp_path / "results.json").read_text().endswith("loss")
    assert folder.displaced() == {"results.json": tmp_path / "accelci-results.json"}
    (tmp_path / "results.json").unlink()
    folder.finish(green())
    assert (set(files_in(tmp_path)), folder.displaced()) == ({"results.json", "junit.xml"}, {})


def test_a_file_that_cannot_be_written_leaves_no_green(tmp_path):
    folder, result = OutputFolder(tmp_path), green()
    for name in ("junit.xml", "accelci-junit.xml"):
        (tmp_path / name).write_text("mine")
    folder.finish(result)
    assert result.verdict() is read_results(tmp_path / "results.json").verdict() is Verdict.INFRASTRUCTURE


@pytest.mark.parametrize(
    "arguments",
    [
        "--no-such-option --out out",
        "--setup=yes --out=out",
        "--out out --suite",
        "--out out stray",
        "--out out -c .",
        "--out out -c missing.yml",
        "--out out --job {",
    ],
)
def test_a_refused_run_leaves_no_earlier_green(out, monkeypatch, arguments):
    monkeypatch.chdir(out.parent)
    assert CliRunner().invoke(main, ["run", *arguments.split()]).exit_code == 2
    assert files_in(out) == {}


def test_a_bad_option_clears_the_default_folder_and_help_does_not(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    out = out.rename(out.with_name("accelci-results"))
    assert (CliRunner().invoke(main, ["run", "--help"]).exit_code, len(files_in(out))) == (0, 3)
    assert (CliRunner().invoke(main, ["run", "--out"]).exit_code, files_in(out)) == (2, {})


def test_a_run_survives_a_suite_that_removes_the_folder(project):
    project.configure(
        1,
        first={"run": "echo one", "nproc": 1},
        cleans={"run": "echo two; rm -r accelci-results; echo three", "nproc": 1},
        last={"run": "echo four", "nproc": 1},
    )
    run = project.run()
    assert (run.code, len(run.result.cases)) == (0, 3)
    assert set(junit_outcomes(project.out / "junit.xml").values()) == {"passed"}
    lines = {line for name in run.result.logs for line in (project.out / name).read_text().splitlines()}
    assert lines > {"one", "two", "three", "four"}


def test_a_suites_own_files_in_the_folder_stay_and_ours_go_beside_them(project):
    write = "cd accelci-results; echo theirs > results.json; echo theirs > junit.xml; exit 1"
    project.configure(writes={"run": write, "nproc": 1})
    run = project.finish(project.start("run"), out=project.path)
    assert (run.code, "accelci-junit.xml" in run.output) == (1, True)
    assert read_results(project.out / "accelci-results.json").verdict() is Verdict.FAILED
    assert ElementTree.parse(project.out / "accelci-junit.xml").getroot().get("failures") == "1"
    assert project.finish(project.start("run"), out=project.path).code == 2
    assert files_in(project.out) == {"results.json": "theirs\n", "junit.xml": "theirs\n"}


def test_a_disk_that_cannot_take_the_logs_is_the_hosts_fault(project):
    project.configure(loud={"run": "seq 500000; sleep 600", "nproc": 1})
    limit = (2**20, 2**20)
    run = project.finish(
        project.start("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    )
    assert (run.code, run.result.verdict()) == (3, Verdict.INFRASTRUCTURE)
    assert "File too large" in run.output
