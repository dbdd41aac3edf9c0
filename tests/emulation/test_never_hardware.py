"""Emulated results say so and never answer for hardware; gaps and `nodes` as pure decisions."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import failed, job, passed

from accelci.config import parse_config
from accelci.errors import UsageError
from accelci.execution.outcomes.not_emulated import judge_case, judge_launch, with_gaps
from accelci.host.environment import rank_variables
from accelci.plan.expand import expand
from accelci.plan.model import Plan
from accelci.plan.select import is_hosted
from accelci.report import markdown, signals
from accelci.report.baseline import Baseline
from accelci.report.evidence import Evidence
from accelci.report.triage import triage
from accelci.report.verdict import JobStatus, assess
from accelci.results import Case, Outcome, Verdict
from accelci.worker.emulation.gaps import Gap
from accelci.workflows.starter import starter_config


def config(target="mlu: {runs-on: x, devices: 2}", suite="{pytest: t}"):
    return parse_config(f"targets: {{{target}}}\nsuites: {{ranks: {suite}}}".encode(), Path("accelci.yml"))


def report_on(results, *target):
    return assess(Evidence(plans=[Plan(jobs=expand(config(*target)), derived=True)], results=results))


def gap_case(name):
    attempt = with_gaps(passed(name).attempts[0], [Gap("sparse tensors")])
    return judge_case(Case(suite="ranks", name=name, nproc=2, outcome=attempt.outcome, attempts=(attempt,)))


@pytest.mark.parametrize(("cases", "status"), [([], JobStatus.MISSING), ([failed()], JobStatus.FAILED)])
def test_a_later_emulated_pass_neither_stands_in_for_hardware_nor_undoes_its_failure(cases, status):
    hardware = [job("mlu", cases, started=1)] if cases else []
    report = report_on([*hardware, job("mlu", [passed()], emulated=True, started=2)])
    assert [(row.job.name, row.status) for row in report.rows] == [
        ("mlu", status),
        ("mlu (emulated)", JobStatus.PASSED),
    ]
    assert report.status is status


def test_an_emulated_target_says_so_everywhere_and_names_its_gaps():
    result = job("free", [passed(), gap_case("t.py::test_b")], backend="mlu", emulated=True)
    report = report_on([result], "free: {backend: mlu, emulate: true, runs-on: x, devices: 2}")
    comment = markdown.render(report, triage(report), markdown.Frame(name="accelci"))
    assert "Passed on free (emulated)" in comment.replace("\\", "") and "lacks sparse tensors" in comment
    ((status, _),) = signals.statuses(report, "accelci", str)
    assert (status.context, status.description) == (
        "accelci / free",
        "Emulated, not hardware: 1 passed, 1 not run",
    )
    baseline = Baseline()
    baseline.update(report)
    assert list(baseline.failing) == list(baseline.timings.seconds) == ["free (emulated)"]


def test_a_job_with_nothing_but_gaps_is_not_green():
    assert job("npu", [gap_case("t.py::test_b")], emulated=True).verdict() is Verdict.NO_TESTS


@pytest.mark.parametrize(
    ("parts", "test", "outcomes"),
    [
        ([], "", ["not-run"]),
        ([], "t.py::a", ["infrastructure"]),
        (["sub.t.TestX::a[1]"], "sub/t.py::TestX::a[1]", ["not-run", "not-run"]),
        (["sub/t.py::a", "sub/t.py::ba"], "t.py::a", ["failed", "not-run", "failed"]),
    ],
)
def test_a_gap_in_one_test_of_a_command_excuses_no_other(parts, test, outcomes):
    launch, *cases = (failed(name, message="NotEmulated: x") for name in ("launch", *parts))
    attempt, judged = judge_launch(launch.attempts[0], cases, [Gap("x", test)])
    assert [each.outcome for each in (attempt, *judged)] == list(map(Outcome, outcomes))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"target": "cuda: {runs-on: x, devices: 2, emulate: true}"}, "cannot be emulated"),
        ({"suite": "{run: make, nproc: 2, nodes: 2}"}, "starts its own ranks"),
        ({"suite": "{script: t.py, nproc: [1, 2], nodes: 2}"}, "split evenly"),
    ],
)
def test_configs_that_cannot_work_are_refused(written, message):
    with pytest.raises(UsageError, match=message):
        config(**written)


def test_a_new_config_emulates_its_npu_on_a_runner_that_forks_may_use():
    targets = parse_config(starter_config(["cuda", "npu"]).encode(), Path("accelci.yml")).targets
    assert [(t.backend, is_hosted(t)) for t in targets.values() if t.emulate] == [("npu", True)]


@given(st.integers(1, 16), st.integers(1, 16))
def test_each_node_numbers_its_ranks_from_zero(nodes, size):
    nodes = min(nodes, size)
    ranks = [rank_variables(rank, size, nodes) for rank in range(size)]
    by_node = [[each for each in ranks if each["GROUP_RANK"] == str(node)] for node in range(nodes)]
    assert [each for node in by_node for each in node] == ranks
    for node in by_node:
        assert [each["LOCAL_RANK"] for each in node] == list(map(str, range(len(node))))
        assert {each["LOCAL_WORLD_SIZE"] for each in node} == {str(len(node))}
