"""`accelci report` on someone's own machine."""

from pathlib import Path

import pytest
from support.github.flow import accelci
from support.results import failed, job, passed

from accelci.job import Shard
from accelci.results import Fault
from accelci.results_file import write_results

pytestmark = pytest.mark.usefixtures("in_empty_folder")

CONFIG = """
targets:
  cpu: {runs-on: a, devices: 2}
  npu: {runs-on: b, devices: 2}
suites:
  ranks: {pytest: tests}
"""


def save(folder, result):
    Path(folder).mkdir(parents=True)
    write_results(result, Path(folder))


@pytest.mark.parametrize(
    ("result", "code", "words"),
    [
        (job("cpu", [passed()]), 0, "Passed on cpu"),
        (job("cpu", [failed()]), 1, "a traceback"),
        (job("cpu", [], faults=[Fault(cause="Sick.", fatal=True)]), 3, "Infrastructure fault on cpu"),
        (job("cpu", [passed()], shard=Shard(1, 2)), 1, "1 of 2 shards reported"),
    ],
)
def test_it_exits_by_the_verdict(result, code, words):
    save("accelci-results", result)

    done = accelci("report", "--html", "a/report.html", "--markdown", "comment.md")

    assert done.exit_code == code
    assert words in done.output
    assert "accelci: " in Path("comment.md").read_text()
    assert Path("a/report.html").read_text().startswith("<!doctype html>")


def test_the_config_says_what_must_be_there():
    Path("accelci.yml").write_text(CONFIG)
    save("all/cpu", job("cpu", [passed()]))
    assert "No results from npu" in accelci("report", "all").output
    assert accelci("report", "all", "--no-plan").exit_code == 0

    save("all/npu", job("npu", [passed(suite="other")]))
    assert "it did not run ranks" in accelci("report", "all").output


def test_a_run_by_hand_stands_for_its_targets_axes_and_shards():
    Path("accelci.yml").write_text(
        CONFIG.replace("devices: 2", "devices: 2, shards: 2") + "axes: {torch: 2.8}"
    )
    for target in ("cpu", "npu"):
        save(f"all/{target}", job(target, [passed()]))

    assert accelci("report", "all").exit_code == 0
    assert accelci("report", "all", env={"GITHUB_RUN_ID": "1"}).exit_code == 1


def test_suites_that_ran_one_by_one_are_merged_and_a_repeat_replaces():
    save("a", job("cpu", [failed(suite="a")], started=1))
    save("b", job("cpu", [failed(suite="b")], started=2))
    save("c", job("cpu", [passed(suite="a")], started=3))

    assert "accelci: 1 failure on cpu" in accelci("report", "a", "b", "c").output


def test_a_file_that_is_cut_short_is_red():
    save("all/cpu", job("cpu", [passed()]))
    save("all/npu", job("npu", [passed()]))
    Path("all/npu/results.json").write_text('{"format": 1, "job"')

    done = accelci("report", "all")

    assert done.exit_code == 1
    assert "all/npu/results.json is not a whole results file" in done.output


def test_nothing_to_report_is_a_usage_error():
    done = accelci("report", "nowhere")

    assert done.exit_code == 2
    assert "There are no results in nowhere" in done.output


def test_a_folder_or_a_config_that_was_named_must_be_there():
    save("cpu", job("cpu", [passed()]))

    for arguments, words in [(["npu"], "no results in npu"), (["-c", "gpu.yml"], "Cannot read gpu.yml")]:
        done = accelci("report", "cpu", *arguments)
        assert (done.exit_code, words in done.output) == (2, True)


@pytest.mark.parametrize(
    "arguments",
    [["report", "--out", "accelci.yml/x"], ["plan", "--out", "accelci.yml/x"], ["plan", "-c", ""]],
)
def test_a_path_that_cannot_be_used_is_a_usage_error(arguments):
    Path("accelci.yml").write_text(CONFIG)

    assert accelci(*arguments).exit_code == 2


def junit(path, inside=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f'<testsuite><testcase classname="a" name="b">{inside}</testcase></testsuite>')


@pytest.mark.parametrize("place", ["all", "all/my npu/legacy.xml"])
def test_plain_junit_files_get_their_rows(place):
    junit("all/my npu/legacy.xml", '<failure message="boom"/>')
    Path("all/my npu/coverage.xml").write_text("<coverage/>")

    done = accelci("report", place, "--markdown", "comment.md")

    assert done.exit_code == 1
    comment = Path("comment.md").read_text()
    assert "| Suite | ❌ my npu |\n|:--|:-:|\n| legacy | ❌ **1** of 1 |" in comment
    assert "<code>a::b</code>" in comment
    assert "accelci run" not in comment


def test_plain_junit_is_not_counted_twice_and_answers_for_no_target():
    Path("accelci.yml").write_text(CONFIG)
    save("all/cpu", job("cpu", [passed()]))
    for path in ("all/cpu/junit.xml", "all/cpu/reports/own.xml", "all/npu/ranks.xml"):
        junit(path)

    done = accelci("report", "all", "--markdown", "comment.md")

    assert "No results from npu" in done.output
    assert "2 passed" in Path("comment.md").read_text()


def test_a_junit_file_that_was_never_written_to_is_red():
    junit("all/rank0.xml")
    Path("all/rank1.xml").touch()

    assert accelci("report", "all").exit_code == 1
