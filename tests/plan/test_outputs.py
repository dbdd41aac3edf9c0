"""The plan's outputs fit GitHub's limit, and each job still learns its suites."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.github.flow import accelci

from accelci.errors import UsageError
from accelci.plan.outputs import pack_suites, parse_job

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def plan(folder, suites, value="a"):
    """Plan 256 jobs of two targets, which leave out one more suite. Return the command and its outputs."""
    config = {
        "targets": {name: {"backend": "cpu", "runs-on": "any", "devices": 1} for name in ("one", "two")},
        "axes": {"kind": [f"{value}{number}" for number in range(128)]},
        "suites": {"left-out": {"run": "true", "nproc": 1, "when": {"labels": "more"}}}
        | {name: {"run": "true", "nproc": 1} for name in suites},
    }
    (folder / "accelci.yml").write_text(yaml.safe_dump(config, sort_keys=False))
    (output := folder / "output").touch()
    done = accelci("plan", "--event", "pull-request", "--out", "out", env={"GITHUB_OUTPUT": str(output)})
    lines = output.read_text().splitlines()
    return done, {name.partition("<<")[0]: text for name, text in zip(lines[::3], lines[1::3], strict=True)}


@pytest.mark.parametrize(
    ("count", "length", "are_named"), [(30, 12, True), (30, 64, False), (500, 64, False)]
)
def test_either_matrix_fits_in_a_jobs_outputs(in_empty_folder, count, length, are_named):
    suites = [str(number).rjust(length, "s") for number in range(count)]

    done, outputs = plan(in_empty_folder, suites)

    assert done.exit_code == 0, done.output
    for name in ("matrix", "matrices"):
        assert len((outputs[name] + outputs["has-jobs"] + outputs["draft"]).encode("utf-16-le")) < 1_000_000
    entries = json.loads(outputs["matrix"])["include"]
    assert [
        entry for each in json.loads(outputs["matrices"]).values() for entry in each["include"]
    ] == entries
    assert len(entries) == 256 and (entries[0]["suites"] == suites) is are_named
    assert parse_job(json.dumps(entries[-1]), ["left-out", *suites]).suites == suites


def test_a_matrix_that_cannot_fit_is_refused_and_the_report_says_why(in_empty_folder):
    done, outputs = plan(in_empty_folder, ["unit"], value="long" * 250)

    assert (done.exit_code, outputs) == (2, {})
    report = accelci("report", "out", "--markdown", "comment.md")
    assert report.exit_code != 0
    assert "limits a job's outputs to 1 MB" in (in_empty_folder / "comment.md").read_text()


@given(st.lists(st.booleans(), max_size=300))
def test_packed_suites_come_back(choices):
    suites = [f"suite-{index}" for index in range(len(choices))]
    chosen = [name for name, is_chosen in zip(suites, choices, strict=True) if is_chosen]
    entry = {"id": "cpu", "target": "cpu", "suites": pack_suites(chosen, suites)}

    assert parse_job(json.dumps(entry), suites).suites == chosen


@pytest.mark.parametrize("suites", ["0x4", "0x", "0x-1", "face", 3])
def test_an_entry_with_other_suites_is_refused(suites):
    with pytest.raises(UsageError, match="not a matrix entry"):
        parse_job(json.dumps({"id": "cpu", "target": "cpu", "suites": suites}), ["a", "b"])
