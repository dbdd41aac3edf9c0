"""The workflows that accelci 0.1.0 wrote keep working with today's action.

data/workflows-0.1 holds a config, and what that release's `init` made of it.
"""

import shutil

from support.github import events, server
from support.github.act import ROOT
from support.tools import git

RELEASED = ROOT / "tests/data/workflows-0.1"


def commit_released(repository):
    shutil.copy(RELEASED / "accelci.yml", repository)
    shutil.copytree(RELEASED / "workflows", repository / ".github/workflows")
    git("init", "--quiet", cwd=repository)
    git("add", "--all", cwd=repository)
    git("commit", "--quiet", "--message", "Add accelci", cwd=repository)


def test_the_required_workflow_passes_with_the_permissions_that_it_has(github, project, real_runner):
    commit_released(project.path)

    run = real_runner.start(events.push_to_pull(github)).execute()

    assert run.results == dict.fromkeys(["plan", "cpu", "lint", "report", "accelci gate"], "success")
    (comment,) = github.bot_comments()
    assert "✅ accelci: Passed on cpu" in comment
    assert "The workflows are older than" in comment


def test_the_other_workflows_approve_run_and_report_a_forks_optional_target(github, consumer):
    commit_released(consumer.directory)
    github.permissions["maintainer"] = "write"
    event = events.push_to_pull(github, repo=events.FORK, author="visitor")
    first = consumer.run(event, "accelci-optional", token=server.READ_ONLY)
    assert first.jobs["plan"] == "success" and "lab" not in first.jobs

    command = consumer.run(events.comment(github, "maintainer", "/accelci run lab"), "accelci-command")
    assert command.jobs == {"respond": "success"}
    assert github.reruns == [(first.run["id"], "all")]

    second = consumer.run(event, "accelci-optional", run=first.run, token=server.READ_ONLY)
    assert second.jobs == dict.fromkeys(["plan", "lab", "report lab"], "success")
    assert consumer.run(events.workflow_run(second.run), "accelci-comment").jobs == {"comment": "success"}
    (comment,) = github.bot_comments()
    assert "✅ lab (optional)" in comment
