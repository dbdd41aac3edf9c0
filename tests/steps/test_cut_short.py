"""A suite that did not get through all its tests clears none of their earlier failures."""

import pytest
from support.github import events
from support.results import case, failed, passed

from accelci.results import CaseKind, Outcome

A, B, C = (f"tests/test_{name}.py::test_{name}" for name in "abc")
SETUP = failed("(setup)", suite="(setup)", kind=CaseKind.SETUP)


def night(repo, first, **fields):
    """`first` are the cases of npu's first shard. The other shard passes."""
    run = repo.start(events.schedule())
    for entry in run.matrix:
        if entry["id"] == "npu@1of2":
            run.test(entry["id"], first, **fields)
        else:
            run.test(entry["id"], [passed(C)])
    assert run.conclude().keep_issue().exit_code == 0
    return run.event.sha


@pytest.mark.parametrize(
    ("cases", "fields"),
    [
        ([SETUP], {"collected": {}}),
        ([failed(B), case(Outcome.CANCELLED, A)], {}),
        ([failed(B), case(Outcome.NOT_RUN, A)], {}),
        ([failed("tests/test_a.py", kind=CaseKind.COLLECTION)], {}),
    ],
    ids=["setup of one shard", "-x", "not run", "import"],
)
def test_the_baseline_and_the_issue_keep_a_failure_whose_test_did_not_run(github, repository, cases, fields):
    repo = repository("schedule: '0 3 * * *'\nfailure-issue: true", npu="shards: 2")
    night(repo, [failed(A)])

    night(repo, cases, **fields)

    (issue,) = github.issues.values()
    assert A in issue["body"]
    pull = repo.start(events.push_to_pull(github))
    for entry in pull.matrix:
        pull.test(entry["id"], [failed(A)] if entry["id"] == "npu@1of2" else None)
    pull.conclude()
    assert "1 failure that <code>main</code> has too" in repo.comment

    night(repo, [passed(A), passed(B)])
    assert issue["state"] == "closed"
