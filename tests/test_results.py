"""results.json of format 1 opens whole. The file is as accelci 0.1.0 wrote it."""

import json
from pathlib import Path

import msgspec
from click.testing import CliRunner

from accelci.cli import main
from accelci.results import FORMAT, CaseKind, FailureKind, Verdict
from accelci.results_file import read_results, write_results

FORMAT_1 = Path(__file__).with_name("data") / "results-format-1.json"


def without_kinds(value):
    if isinstance(value, dict):
        return {name: without_kinds(part) for name, part in value.items() if name != "kind"}
    return list(map(without_kinds, value)) if isinstance(value, list) else value


def test_every_field_is_kept_also_when_it_is_written_again(tmp_path):
    result = read_results(FORMAT_1)
    added = {
        "artifacts": None,
        "format": FORMAT,
        "definitions": {},
        "only_tests": [],
        "options": {},
        "earlier_failures": [],
        "collected": None,
        "emulated": False,
    }
    assert without_kinds(json.loads(msgspec.json.encode(result))) == json.loads(FORMAT_1.read_text()) | added
    write_results(result, tmp_path)
    assert read_results(tmp_path / "results.json") == result


def test_cases_and_failures_get_their_kinds():
    cases = {case.name.rpartition("::")[2]: case for case in read_results(FORMAT_1).cases}
    assert {name: case.kind for name, case in cases.items() if case.kind is not CaseKind.TEST} == {
        **dict.fromkeys(["train", "elsewhere", "kernels", "stuck"], CaseKind.LAUNCH),
        **dict.fromkeys(["tests/test_broken.py", "tests/test_optional.py"], CaseKind.COLLECTION),
        **dict.fromkeys(["(pytest shutdown)", "empty"], CaseKind.SESSION),
    }
    kinds = [cases[name].failures[0].kind for name in ("test_flaky", "kernels", "test_killed", "stuck")]
    assert kinds == [FailureKind.ERROR, FailureKind.EXIT, FailureKind.SIGNAL, FailureKind.TIMEOUT]


def test_the_verdict_needs_no_tally():
    result = read_results(FORMAT_1)
    assert result.verdict() is Verdict.FAILED
    result.cases = [case for case in result.cases if case.suite == "train"]
    assert result.verdict() is Verdict.PASSED


def test_the_report_shows_its_failures(in_empty_folder):
    Path("results.json").write_bytes(FORMAT_1.read_bytes())
    output = CliRunner().invoke(main, ["report", "."]).output
    assert all(text in output for text in ("RuntimeError: no data", "off by one", "died from SIGKILL"))
