import pytest
from differential import compare
from support.differential.comparison import Comparison, Reference
from support.differential.model import Act, File, Function, Group, Plan
from support.differential.runs import run_accelci, run_pytest
from support.differential.source import write_project

from accelci.results import Outcome

# Chosen for their features. `python tests/differential.py --seed N --projects 1 --keep DIR` repeats one.
SEEDS = [1, 4, 7, 14, 21, 22, 23, 35, 42, 61, 87, 91]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_project_ends_as_under_plain_pytest(seed, tmp_path):
    report = compare(seed, tmp_path)
    assert not report.differences, str(report)


def test_the_comparison_notices_a_wrong_status_outcome_order_or_count(project):
    path = "tests/one/test_it.py"
    passing = Function("test_a", f"{path}::test_a", in_unittest=False)
    failing = Function("test_b", f"{path}::test_b", in_unittest=False, acts={"teardown": Act(("error",))})
    plan = Plan(devices=1, nproc=1, files=[File(path, [Group("", path, False, [passing, failing])])])
    write_project(project, plan)
    reference, actual = Reference(plan, run_pytest(project, plan)), run_accelci(project, "accelci")

    def kinds():
        return [difference.kind for difference in Comparison(reference, reference, actual).differences()]

    assert kinds() == []
    actual.status = 0
    actual.journal.reverse()
    actual.result.cases = [case for case in actual.result.cases if case.name == failing.node_id]
    actual.result.cases[0].outcome = Outcome.PASSED
    assert kinds() == ["false green", "result count", "outcome", "order"]
