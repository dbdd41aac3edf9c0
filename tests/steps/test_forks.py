"""Changes from outside, approval and the /accelci commands."""

import io
import json
import time
import zipfile

import pytest
from support.github import events
from support.github.flow import Run
from support.results import failed

from accelci.github import artifacts

OUTSIDERS = [{"repo": events.FORK, "author": "visitor"}, {"author": "dependabot[bot]"}]


@pytest.fixture(autouse=True)
def maintainer(github):
    github.permissions["maintainer"] = "write"


def from_fork(github):
    return events.push_to_pull(github, **OUTSIDERS[0])


@pytest.mark.parametrize("outsider", OUTSIDERS)
def test_hardware_waits_for_approval_of_exactly_that_commit(github, repository, outsider):
    repo = repository()
    event = events.push_to_pull(github, **outsider)
    run = repo.run(event)
    repo.follow(run)

    assert (run.targets, run.verdict) == (["cpu"], 1)
    assert "🔒 accelci: Waiting for approval to run on cuda and npu" in repo.comment
    assert f"`/accelci run {event.head['sha'][:12]}`" in repo.comment
    assert github.latest_statuses(event.head["sha"])["accelci / npu"]["state"] == "pending"

    repo.say("maintainer", "/accelci run npu")
    assert (github.reruns, github.reactions) == ([(run.id, "all")], ["rocket"])
    assert (run.plan().finish().targets, run.verdict) == (["cpu", "npu"], 1)

    repo.say("maintainer", f"/accelci run {event.head['sha'][:12]}\r\nThanks!")
    repo.follow(run.plan().finish())
    assert (run.targets, run.verdict) == (["cpu", "cuda", "npu"], 0)
    assert "✅ accelci: Passed on cpu, cuda and npu" in repo.comment

    assert repo.start(events.push_to_pull(github, **outsider)).targets == ["cpu"]


def test_the_comment_for_a_fork_comes_only_from_the_other_workflow(github, repository):
    repo = repository()
    run = repo.run(from_fork(github), cpu=[failed()])
    assert not github.bot_comments()
    assert "the comment workflow will" in run.reported.output
    assert "1 failure on cpu" in run.reported.summary

    assert repo.follow(run).exit_code == 0
    assert "1 failure on cpu" in repo.comment


def test_approvals_that_cannot_be_read_approve_nothing(github, repository):
    repo = repository()
    run = repo.run(from_fork(github))
    repo.say("maintainer", "/accelci run")
    github.fail("GET .*/status", 500, times=100)

    assert run.plan().targets == ["cpu"]


@pytest.mark.parametrize("body", ["/accelci run", "/accelci rerun", "/accelci nonsense"])
def test_only_people_with_write_access_give_commands(github, repository, body):
    repo = repository()
    repo.run(from_fork(github))

    repo.say("visitor", body)

    assert (github.reruns, github.statuses, github.bot_comments()) == ([], [], [])


@pytest.mark.parametrize("body", ["> /accelci run", "Say /accelci run", "/accelcium run", "hi\n/accelci run"])
def test_talk_about_a_command_is_no_command(github, repository, body):
    repo = repository()
    repo.run(from_fork(github))

    repo.say("maintainer", body)

    assert (github.reruns, github.statuses, github.reactions) == ([], [], [])


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("/accelci run npu 1234567", "The latest commit is"),
        ("/accelci run npuu", "Did you mean 'npu'?"),
        ("/accelci walk", "That is not a command"),
        ("/accelci", "That is not a command"),
    ],
)
def test_a_command_that_cannot_be_obeyed_is_answered(github, repository, body, answer):
    repo = repository()
    repo.run(from_fork(github))

    repo.say("maintainer", body)

    assert answer in github.bot_comments()[0]
    assert (github.reruns, github.statuses) == ([], [])


def test_a_push_that_overtakes_the_command_is_not_approved(github, repository):
    repo = repository()
    repo.run(from_fork(github))
    command = Run(repo, events.comment(github, "maintainer", "/accelci run"), "command")
    repo.run(from_fork(github))

    command.step("respond", "action", "respond")

    assert "started after your comment" in github.bot_comments()[0]
    assert (github.reruns, github.statuses) == ([], [])


def test_an_old_commit_that_is_pushed_again_is_approved_only_by_name(github, repository):
    repo = repository()
    old = repo.run(from_fork(github)).event
    repo.run(from_fork(github))
    bodies = ["/accelci run", f"/accelci run {old.head['sha']}"]
    bare, named = (Run(repo, events.comment(github, "maintainer", body), "command") for body in bodies)
    github.pulls[1]["head"] = old.head
    repo.run(old)

    bare.step("respond", "action", "respond")
    assert not github.statuses
    named.step("respond", "action", "respond")
    assert [commit for commit, _ in github.statuses] == [old.head["sha"]]


def test_a_push_to_dependabots_branch_is_no_way_around_approval(github, repository):
    assert repository().start(events.push(github, branch="dependabot/pip/torch")).targets == ["cpu"]


def test_githubs_own_hold_on_a_fork_is_left_to_a_person(github, repository):
    repo = repository()
    Run(repo, from_fork(github), "required").end("action_required")

    repo.say("maintainer", "/accelci run")

    assert "waiting for approval on GitHub" in github.bot_comments()[0]
    assert not github.reruns


def test_approval_restarts_a_run_in_progress_and_only_the_workflow_concerned(github, repository):
    repo = repository(npu="required: false")
    event = from_fork(github)
    repo.start(event)
    optional = repo.start(event, "optional")

    repo.say("maintainer", "/accelci run NPU")

    assert github.reruns == [(optional.id, "all")]
    assert optional.plan().targets == ["npu"]


def test_naming_a_target_runs_it_though_its_paths_did_not_change(github, repository):
    repo = repository(npu="when: {paths: npu/}")
    run = repo.run(events.push_to_pull(github))

    repo.say("maintainer", "/accelci run npu")

    assert run.plan().targets == ["cpu", "cuda", "npu"]


def test_rerun_repeats_what_failed_and_approves_nothing(github, repository):
    repo = repository()
    run = repo.run(from_fork(github), cpu=[failed()])

    repo.say("maintainer", "/accelci rerun")
    run.test("cpu")
    run.conclude()
    repo.say("maintainer", "/accelci rerun")  # now only the gate is red

    assert github.reruns == [(run.id, "failed"), (run.id, "all")]
    assert run.plan().targets == ["cpu"]


def test_a_forks_artifact_cannot_choose_the_pull_request_the_commit_or_the_names(github, repository):
    repo = repository()
    victim = events.push_to_pull(github, number=2)
    run = repo.run(from_fork(github))
    name = "accelci.merged.all.1"
    forged = json.loads(zipfile.ZipFile(io.BytesIO(github.run_artifacts(run.id)[name])).read("evidence.json"))
    plan = forged["plans"][0]
    plan["commits"].insert(0, victim.head["sha"])
    plan["run_id"] = "1) [x](https://evil.example"
    plan["jobs"][0]["target"] = "approval / all targets"
    github.upload(run.id, name, {"evidence.json": json.dumps(forged)}, overwrite=True)

    repo.follow(run)

    assert {commit for commit, _ in github.statuses} == {run.event.head["sha"]}
    assert all(status["context"].startswith("accelci / ") for _, status in github.statuses)
    assert not github.bot_comments(2)
    assert "evil.example" not in repo.comment


def test_a_fork_that_offers_the_same_commit_has_no_say_in_our_comment(github, repository):
    repo = repository()
    ours = repo.run(events.push_to_pull(github), npu=[failed()])
    theirs = events.push_to_pull(github, number=2, repo=events.FORK)
    theirs.head["sha"] = ours.event.head["sha"]
    repo.run(theirs)

    repo.follow(ours)

    assert "1 failure on npu" in repo.comment


@pytest.mark.parametrize(
    "content",
    [
        b"not an archive",
        {"other.json": b"{}"},
        {"evidence.json": b"[" * 50_000},
        {"evidence.json": b" " * 2**21},
    ],
    ids=["no archive", "no file", "deep", "large"],
)
def test_an_artifact_that_cannot_be_read_counts_as_absent(github, repository, content, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_FILE_BYTES", 2**20)
    repo = repository()
    run = Run(repo, from_fork(github), "required")
    github.upload(run.id, "accelci.merged.all.1", content)

    assert repo.follow(run.end("success")).exit_code == 0
    assert "❌ accelci: The run's plan was not found" in repo.comment


def test_a_flood_of_artifacts_costs_a_bounded_number_of_requests(github, repository):
    repo = repository()
    run = repo.start(from_fork(github))
    for number in range(150):
        github.upload(run.id, f"accelci.result.job{number}.1", {"results.json": b"{}"})
    github.requests.clear()

    repo.follow(run.end("failure"))

    assert len(github.requests) < 80
    assert "No results from cpu" in repo.comment


@pytest.mark.parametrize("body", ["/accelci run", "/accelci rerun"])
def test_a_restarted_run_reaches_the_comment_though_it_fires_no_event(github, repository, body, monkeypatch):
    repo = repository()
    run = repo.run(from_fork(github))
    repo.follow(run)

    repo.say("maintainer", body)

    ((workflow, inputs),) = github.dispatches
    assert workflow == "accelci-comment.yml"
    assert inputs == {"run": str(run.id), "repository": str(events.FORK["id"]), "branch": "topic-1"}
    follower = Run(repo, events.manual(inputs=inputs), "comment")
    follower.step("comment", "action", "comment")
    assert "⏳ accelci: Running" in repo.comment

    def meanwhile(_seconds):
        if next(sleeps) == 6:
            run.plan().finish(cpu=[failed()])

    sleeps = iter(range(7))
    monkeypatch.setattr(time, "sleep", meanwhile)
    github.fail(r"GET .*/runs/\d+$", 502, times=5)
    assert follower.step("wait", "action", "wait").exit_code == 0
    follower.step("outcome", "action", "comment")
    assert "1 failure on cpu" in repo.comment


def test_a_run_that_can_write_its_own_comment_is_not_followed(github, repository):
    repo = repository()
    repo.run(events.push_to_pull(github), cpu=[failed()])

    repo.say("maintainer", "/accelci rerun")

    assert (len(github.reruns), github.dispatches) == (1, [])


@pytest.mark.parametrize("step", ["comment", "wait"])
def test_only_a_runs_id_is_followed(github, repository, step):
    follower = Run(repository(), events.manual(inputs={"run": "1/../../secrets"}), "comment")

    assert follower.step(step, "action", step).exit_code == 2
    assert not github.requests


def test_a_run_that_github_holds_is_shown_as_waiting(github, repository):
    repo = repository()

    repo.follow(Run(repo, from_fork(github), "required").end("action_required"))

    assert "🔒 accelci: GitHub holds the workflow until a maintainer approves it" in repo.comment
