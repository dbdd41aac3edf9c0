"""A pull request changes while its commit stays: another base, title, label or config."""

from pathlib import Path

import pytest
import yaml
from support.github import events, server
from support.github.flow import Run
from support.results import failed, passed
from support.tools import git

ALL, WITHOUT_NPU = ["cpu", "cuda", "npu"], ["cpu", "cuda"]
BY_LABEL = "when: {labels: npu}"
SLOW = "slow: {pytest: slow, when: {labels: slow}}\n  big: {pytest: big, when: {labels: big}}"


def gate_status(github, event):
    return github.latest_statuses(event.head["sha"]).get("accelci gate", {}).get("state")


@pytest.mark.parametrize("kind", ["required", "optional"])
def test_an_edit_starts_the_workflows(repository, kind):
    repo = repository(npu="required: false")

    triggers = yaml.safe_load(Path(repo.names.workflow(kind)).read_text())[True]

    assert triggers["pull_request"] == {"types": ["opened", "synchronize", "reopened", "edited"]}


@pytest.mark.parametrize(("cases", "verdict"), [([failed()], 1), ([passed()], 0)])
def test_an_edited_title_runs_no_test_and_keeps_the_verdict(github, repository, cases, verdict):
    repo = repository()
    repo.run(events.push_to_pull(github), cuda=cases)
    github.pulls[1]["base"] = github.pulls[1]["base"] | {"sha": events.new_commit()}  # the branch moves on
    Path("accelci.yml").write_text(Path("accelci.yml").read_text() + "# a remark\n")
    github.runners["repo"] = []

    for _ in range(2):
        run = repo.start(events.edit_title(github), ACCELCI_RUNNER_TOKEN="admin").finish()
        assert (run.targets, run.verdict) == ([], verdict)
    assert ("cuda are kept from an earlier run" in repo.comment) == bool(verdict)


def test_an_edit_that_displaced_a_waiting_run_does_its_work(github, repository):
    repo = repository()
    Run(repo, events.push_to_pull(github), "required").end("cancelled")

    assert repo.start(events.edit_title(github)).targets == ALL


def test_an_edit_does_not_clear_a_job_that_failed_after_its_tests(github, repository):
    repo = repository()
    first = repo.start(events.push_to_pull(github))
    for target in first.targets:
        first.test(target)
    first.needs["test"] = "failure"
    first.conclude()

    assert repo.start(events.edit_title(github)).targets == ALL


def test_a_new_base_gets_a_new_verdict(github, repository):
    repo = repository(npu="when: {paths: npu/}")
    first = repo.run(events.push_to_pull(github, base="stacked"))

    moved = Run(repo, events.change_base(github, "main", ["npu/ops.py"]), "required")
    repo.follow(moved)
    assert "⏳ accelci: Running" in repo.comment
    assert moved.plan().finish(npu=[failed()]).targets == ALL

    assert first.gate().exit_code == 1
    github.restart(first.id, everything=True)
    assert (first.plan().finish().targets, first.verdict) == ([], 1)
    assert "base is now `main`, and this run is for `stacked`" in first.planned.output


def test_a_failure_against_the_old_base_does_not_select_a_target_for_the_new_one(github, repository):
    repo = repository(npu="when: {paths: npu/}")
    repo.run(events.push_to_pull(github, ["npu/ops.py"]), npu=[failed()])

    run = repo.run(events.change_base(github, "release", ["src/lib.py"]))

    assert (run.targets, run.verdict) == (WITHOUT_NPU, 0)


def test_a_merge_commit_that_was_made_for_the_old_base_is_refused(github, repository):
    repo = repository("when: {paths-ignore: '*.md'}")
    git("init", "--initial-branch=stacked")
    git("commit", "--allow-empty", "-m", "base")
    git("switch", "-c", "topic")
    git("commit", "--allow-empty", "-m", "change")
    opened = events.push_to_pull(github, base="stacked")
    opened.head["sha"] = git("rev-parse", "HEAD")
    git("switch", "stacked")
    git("merge", "--no-ff", "topic", "-m", "merge")
    assert repo.run(opened).verdict == 0

    assert repo.run(events.change_base(github, "main")).verdict == 1
    assert "the merge commit for the old base" in repo.comment
    assert repo.run(events.edit_title(github)).verdict == 1

    github.ancestors.add(git("rev-parse", "HEAD^1"))
    github.fail("compare", 500, times=4)
    assert repo.run(events.reopen(github)).verdict == 1
    assert repo.run(events.reopen(github)).verdict == 0


def test_results_are_not_kept_for_another_base(github, repository):
    repo = repository(npu=BY_LABEL)
    repo.run(events.push_to_pull(github))
    events.change_base(github, "release")  # older workflows do not start on this

    assert repo.start(events.add_label(github, "bug")).targets == WITHOUT_NPU


def test_results_are_not_kept_for_another_config(github, repository):
    repo = repository(npu=BY_LABEL)
    repo.run(events.push_to_pull(github))
    Path("accelci.yml").write_text(Path("accelci.yml").read_text() + "env: {STRICT: '1'}\n")

    assert repo.start(events.add_label(github, "bug")).targets == WITHOUT_NPU


def test_two_pull_requests_from_one_branch_keep_their_own_verdicts(github, repository):
    repo = repository(npu=BY_LABEL)
    repo.run(events.push_to_pull(github), cuda=[failed()])
    second = repo.run(events.open_second_pull(github, "release"))

    repo.follow(second)
    assert "1 failure on cuda" in repo.comment
    assert "✅ accelci" in github.bot_comments(2)[0]

    runs = [repo.run(events.add_label(github, "bug", number)) for number in (1, 2)]
    assert [(run.targets, run.verdict) for run in runs] == [([], 1), ([], 0)]


def test_the_plan_reads_the_labels_that_are_set_now(github, repository):
    repo = repository(npu=BY_LABEL)
    event = events.push_to_pull(github)
    events.add_label(github, "NPU")  # by GITHUB_TOKEN, so it starts no run
    assert repo.run(event).targets == ALL

    event = events.push_to_pull(github, labels=["npu"])
    events.remove_label(github, "npu")
    assert repo.start(event).targets == WITHOUT_NPU

    github.fail(r"GET .*/pulls/1$", 500, times=4)
    assert repo.start(event).targets == ALL


@pytest.mark.parametrize(
    ("labels", "verdict"),
    [(["NPU"], 1), (["slow"], 1), (["bug"], 0), (["cuda"], 0), (["mlu"], 0), (["rocm-only"], 0)],
)
def test_a_label_that_is_set_during_the_run_turns_the_gate_red_if_it_selects_more(
    github, repository, labels, verdict
):
    repo = repository(
        npu=BY_LABEL,
        cuda="when: {paths: src/, labels: cuda}",
        targets="mlu: {runs-on: x, devices: 2, required: false, when: {labels: mlu}}",
        suites=SLOW + "\n  hip: {pytest: hip, backends: rocm, when: {labels: rocm-only}}",
    )
    run = repo.start(events.push_to_pull(github))
    for label in labels:
        events.add_label(github, label)

    assert run.finish().verdict == verdict
    assert (f"the label `{labels[0]}` was set after" in repo.comment) == bool(verdict)

    github.restart(run.id, everything=True)
    assert run.plan().finish().verdict == 0


def test_labels_that_select_only_together_are_noticed(github, repository):
    repo = repository(npu=BY_LABEL, suites="hccl: {pytest: hccl, backends: npu, when: {labels: hccl}}")
    Path("accelci.yml").write_text(Path("accelci.yml").read_text().replace("tests}", "tests, backends: cpu}"))
    run = repo.start(events.push_to_pull(github))
    events.add_label(github, "npu")
    events.add_label(github, "hccl")

    assert run.finish().verdict == 1


def test_a_gate_that_cannot_read_the_labels_is_red_unless_it_has_no_permission(github, repository):
    run = repository(npu=BY_LABEL).run(events.push_to_pull(github))

    done = run.step("gate", "gate", "FOLDER/in", GITHUB_TOKEN=server.token({}))
    assert (done.exit_code, "`accelci init` writes those needed" in done.output) == (0, True)

    github.fail("pulls/1", 502, times=4)
    assert run.gate().exit_code == 1
    github.fail("pulls/1", 403, times=4, headers={"retry-after": "1"})
    assert run.gate().exit_code == 1
    assert run.gate().exit_code == 0


def fail_on_npu_and_unlabel(github, repo):
    run = repo.run(events.push_to_pull(github, labels=["npu"]), npu=[failed()])
    events.remove_label(github, "npu")
    return run


def test_a_failure_stays_when_its_label_goes(github, repository):
    repo = repository(npu=BY_LABEL)
    fail_on_npu_and_unlabel(github, repo)

    for event in (events.add_label(github, "bug"), events.edit_title(github)):
        run = repo.run(event)
        assert (run.targets, run.verdict) == ([], 1)
        assert "1 failure on npu" in repo.comment

    github.restart(run.id, everything=True)
    assert (run.plan().finish().targets, run.verdict) == (ALL, 0)
    assert repo.start(events.push_to_pull(github)).targets == WITHOUT_NPU


@pytest.mark.parametrize("trouble", ["none", "artifacts expire", "runs cannot be listed", "cancelled"])
def test_a_failed_target_runs_again_where_its_result_is_not_kept(github, repository, trouble):
    repo = repository(npu=BY_LABEL)
    fail_on_npu_and_unlabel(github, repo)
    if trouble == "artifacts expire":
        github.artifacts.clear()
    elif trouble == "runs cannot be listed":
        github.fail("actions/runs$", 500, times=4)
    elif trouble == "cancelled":
        repo.follow(repo.start(events.reopen(github)).end("cancelled"))

    assert repo.start(events.reopen(github)).targets == ALL


def test_a_rerun_repeats_a_failure_whose_label_has_gone_and_adds_no_suite(github, repository):
    repo = repository(npu=BY_LABEL, suites=SLOW)
    event = events.push_to_pull(github, labels=["slow"])
    events.add_label(github, "npu")
    run = repo.run(event, npu=[failed(suite="slow")])
    github.pulls[1]["labels"] = []

    github.restart(run.id, everything=True)

    assert {entry["target"]: entry["suites"] for entry in run.plan().matrix}["npu"] == ["ranks", "slow"]


def test_a_failed_suite_stays_when_its_label_goes(github, repository):
    repo = repository(suites=SLOW)
    repo.run(events.push_to_pull(github, labels=["slow"]), npu=[failed(suite="slow")])
    events.remove_label(github, "slow")

    run = repo.start(events.add_label(github, "big"))

    assert [entry["suites"] for entry in run.matrix] == [["ranks", "big"], ["ranks", "big"], []]  # [] is all


def test_a_target_that_was_cancelled_before_any_failure_goes_with_its_label(github, repository):
    repo = repository(npu=BY_LABEL)
    first = repo.start(events.push_to_pull(github, labels=["npu"]))
    for target in first.targets:
        first.test(target, finished=target != "npu")
    first.conclude()
    events.remove_label(github, "npu")

    run = repo.run(events.edit_title(github))

    assert (run.targets, run.verdict) == ([], 0)


@pytest.mark.parametrize("source", [server.REPOSITORY, events.FORK], ids=["own", "fork"])
@pytest.mark.parametrize(("cases", "state"), [([passed()], "success"), ([failed()], "failure")])
def test_the_gate_is_pending_from_the_start_of_a_commits_later_run(github, repository, source, cases, state):
    repo = repository(cuda="hosted: true", npu=f"hosted: true, {BY_LABEL}")
    event = events.push_to_pull(github, repo=source)
    first = repo.start(event)
    repo.follow(first)
    repo.follow(first.finish())
    assert gate_status(github, event) is None

    run = Run(repo, events.add_label(github, "npu"), "required")
    repo.follow(run)
    assert gate_status(github, event) == "pending"

    run.plan().finish(npu=cases)
    if source is events.FORK:
        repo.follow(run)
    assert gate_status(github, event) == state


def test_only_the_latest_runs_report_ends_the_wait_and_no_late_writer_renews_it(github, repository):
    repo = repository(targets="mlu: {runs-on: x, devices: 2, required: false}")
    event = events.push_to_pull(github)
    first = repo.start(event)
    second = Run(repo, events.edit_title(github), "required")

    first.finish()
    repo.run(event, "optional")
    assert gate_status(github, event) == "pending"

    second.plan().report()
    repo.follow(second)  # its gate job is still running
    assert gate_status(github, event) == "success"


def test_a_later_run_that_is_cancelled_leaves_the_gate_red(github, repository):
    repo = repository(npu=BY_LABEL)
    repo.run(events.push_to_pull(github))
    run = repo.start(events.add_label(github, "npu"))
    repo.follow(run)

    repo.follow(run.end("cancelled"))

    assert gate_status(github, run.event) == "error"


@pytest.mark.parametrize("happen", [events.push, events.merge_queue])
def test_a_comparison_without_its_files_runs_everything(github, repository, happen):
    event = happen(github)
    github.compared = None

    assert repository("when: {paths: src/}").start(event).targets == ALL
