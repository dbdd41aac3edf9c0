"""A failed or cancelled step of the user's gives one verdict in the gate, the comment and the statuses."""

from pathlib import Path

import pytest
from support.github import events
from support.results import failed

STEPS = "steps: {before: {run: fetch}, after: {run: upload}}"
OLD = "that <code>main</code> has too"


def state(github, event, target):
    return github.latest_statuses(event.head["sha"])[f"accelci / {target}"]["state"]


def with_step(repo, event, job, line, kind="required"):
    """A whole run in which one job's step ends as `line` says."""
    run = repo.start(event, kind)
    for entry in run.matrix:
        if entry["id"] != job or " after " in line:
            run.test(entry["id"])
    run.end_step(job, line)
    return run.conclude()


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_step_that_fails_on_the_base_branch_too_does_not_blame_the_change(github, repository, stage):
    repo = repository(STEPS)
    with_step(repo, events.push(github), "cuda", f"failure {stage} Fetch")

    run = with_step(repo, events.push_to_pull(github), "cuda", f"failure {stage} Fetch")

    assert (run.verdict, f"1 failure {OLD}" in repo.comment) == (1, True)
    assert "accelci run --target" not in repo.comment.partition("<details>")[0]


def test_a_failed_step_gets_no_empty_fold_and_is_no_slow_test(github, repository):
    repo = repository(STEPS)

    with_step(repo, events.push_to_pull(github), "cuda", "failure after Upload")

    assert "<p>❌ <code>steps.after: Upload</code>" in repo.comment
    assert "Upload" not in repo.comment.partition("Slowest tests")[2]


def test_a_failed_step_is_one_problem_and_hides_no_failed_test(github, repository):
    repo = repository(f"{STEPS}\nschedule: '0 3 * * *'\nfailure-issue: true")
    repo.run(events.schedule(), cuda=[failed()]).keep_issue()

    with_step(repo, events.schedule(), "cuda", "failure before Fetch").keep_issue()

    (issue,) = github.issues.values()
    assert ("have 2 problems" in issue["body"], failed().name in issue["body"]) == (True, True)


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_job_that_was_cancelled_in_a_step_runs_again_after_an_edit(github, repository, stage):
    repo = repository(STEPS)
    assert with_step(repo, events.push_to_pull(github), "cuda", f"cancelled {stage} Fetch").verdict == 1

    run = repo.run(events.edit_title(github))

    assert (run.targets, run.verdict) == (["cuda"], 0)


def test_an_optional_jobs_late_failure_outweighs_an_early_copy_of_its_results(github, repository):
    optional = "required: false"
    repo = repository(STEPS, cuda=optional, npu=optional)
    event = events.push_to_pull(github)
    run = repo.start(event, "optional")
    run.test("cuda")
    run.test("npu")
    run.report("cuda")  # while npu is in its last step
    run.end_step("npu", "failure after Upload")
    run.end("failure")  # GitHub has dropped the report for npu

    repo.follow(run)

    assert (state(github, event, "npu"), "steps.after: Upload" in repo.comment) == ("failure", True)


def test_a_workflow_without_steps_is_refused_although_the_other_has_some(github, repository):
    repo = repository(npu=f"required: false, {STEPS}")
    config = Path("accelci.yml")
    config.write_text(f"{config.read_text()}\n{STEPS}")

    run = repo.run(events.push_to_pull(github))

    assert (run.verdict, "this workflow does not include them" in repo.comment) == (1, True)


@pytest.mark.parametrize(("kind", "required"), [("required", "true"), ("optional", "false")])
def test_a_targets_own_job_that_fails_after_green_results_is_red(github, repository, kind, required):
    """As when an action's post step fails, which runs after all of accelci's."""
    repo = repository("schedule: '0 3 * * *'\nfailure-issue: true", npu=f"required: {required}, {STEPS}")

    def fails_late(event):
        run = repo.start(event, kind)
        for entry in run.matrix:
            run.test(entry["id"])
        run.end_job("npu", "failure")
        return run.conclude()

    event = events.push_to_pull(github)
    fails_late(event)
    assert (state(github, event, "npu"), "after its tests had passed" in repo.comment) == ("failure", True)
    assert repo.run(events.edit_title(github), kind).targets == ["npu"]
    assert state(github, event, "npu") == "success"

    fails_late(events.schedule()).keep_issue()
    (issue,) = github.issues.values()
    assert "after its tests had passed" in issue["body"]
