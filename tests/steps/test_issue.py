"""The issue about scheduled runs is opened, updated and closed, and tells of each problem once."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.github import events, server
from support.results import failed, passed, skipped

from accelci.report.issue_text import IssueText
from accelci.report.problems import Problem
from accelci.results import CaseKind, Fault

NIGHTLY, WEEKLY = "0 3 * * *", "0 6 * * 0"
ON = f"schedule: '{NIGHTLY}'\nfailure-issue: true"
SOAK = f"soak: {{pytest: soak, targets: cuda, schedule: '{WEEKLY}'}}"
A, B = "tests/test_a.py::test_a", "tests/test_b.py::test_b"


def night(repo, line=NIGHTLY, kind="required", **cases):
    run = repo.run(events.schedule(line), kind, **cases)
    done = run.keep_issue()
    assert done.exit_code == 0, done.output
    return run


def the_issue(github):
    (issue,) = (issue for issue in github.issues.values() if issue["title"].startswith("accelci:"))
    return issue


def notices(github):
    return github.bot_comments(the_issue(github)["number"])


def test_it_is_opened_tells_only_of_news_is_closed_and_reopened(github, repository):
    github.assignable = {"octocat"}
    repo = repository(ON.replace("true", "{labels: [ci, 'needs: triage'], assignees: '@octocat'}"))
    night(repo)
    assert not github.issues

    good = repo.run(events.push(github)).event.sha
    first = night(repo, npu=[failed(A), passed(B)]).event.sha
    issue = the_issue(github)
    assert issue["labels"] == [{"name": "ci"}, {"name": "needs: triage"}]
    assert issue["assignees"] == [{"login": "octocat"}]
    assert f"`{A}` on npu" in issue["body"]
    assert f"https://github.example/octo/lib/compare/{good}...{first})" in issue["body"]

    second = night(repo, npu=[failed(A, message="another number"), passed(B)]).event.sha
    assert (notices(github), "another number" in issue["body"]) == ([], True)

    third = night(repo, npu=[failed(A), failed(B)]).event.sha
    (news,) = notices(github)
    assert (A in news, B in news, f"compare/{second}...{third}" in news) == (False, True, True)
    assert f"compare/{good}...{first}" in issue["body"]

    night(repo, npu=[passed(A), failed(B)])
    assert (A in issue["body"], issue["state"], len(notices(github))) == (False, "open", 1)
    night(repo)
    assert (issue["state"], B in issue["body"], len(notices(github))) == ("closed", False, 2)
    night(repo)
    night(repo, npu=[failed(B)])
    assert (the_issue(github)["state"], len(notices(github))) == ("open", 3)


def test_the_range_starts_at_the_last_pass_though_pushes_failed_since(github, repository):
    repo = repository(ON)
    good = repo.run(events.push(github)).event.sha
    repo.run(events.push(github), npu=[failed("tests/test_a.py", kind=CaseKind.COLLECTION)])
    repo.run(events.push(github), npu=[failed(A)])

    bad = night(repo, npu=[failed(A)]).event.sha

    assert f"compare/{good}...{bad}" in the_issue(github)["body"]


def test_a_green_part_leaves_the_failures_of_other_parts(github, repository):
    repo = repository(ON, suites=SOAK, npu="required: false")
    night(repo, WEEKLY, cuda=[failed(B, suite="soak")])
    night(repo, kind="optional", npu=[failed(A)])
    issue = the_issue(github)

    night(repo)
    night(repo, WEEKLY, "optional")  # which has nothing to run
    assert (issue["state"], A in issue["body"], B in issue["body"]) == ("open", True, True)

    night(repo, WEEKLY)
    assert (issue["state"], A in issue["body"], B in issue["body"]) == ("open", True, False)
    night(repo, kind="optional")
    assert issue["state"] == "closed"


@pytest.mark.parametrize(
    "cases",
    [
        [skipped(A)],
        [failed("(setup)", suite="(setup)", kind=CaseKind.SETUP)],
        [failed("tests/test_a.py", kind=CaseKind.COLLECTION), passed(B)],
    ],
    ids=["all skipped", "setup", "import"],
)
def test_a_failure_stays_while_its_test_cannot_run(github, repository, cases):
    repo = repository(ON)
    night(repo, npu=[failed(A)])

    night(repo, npu=cases)
    night(repo, npu=cases)
    assert (f"`{A}`" in the_issue(github)["body"], len(notices(github))) == (True, 1)

    night(repo, npu=[passed(B)])  # it was deleted
    assert the_issue(github)["state"] == "closed"


def test_lost_jobs_host_faults_and_a_failed_plan_are_listed(github, repository):
    repo = repository(ON)
    for _ in range(2):
        run = repo.start(events.schedule())
        run.test("cpu")
        run.test("cuda", [], faults=[Fault(cause="The driver hangs.", fatal=True)])
        run.conclude().keep_issue()
    issue = the_issue(github)
    assert "npu: did not report" in issue["body"]
    assert "Host fault on cuda, runner `cuda-host`: The driver hangs." in issue["body"]
    assert notices(github) == []

    config = Path("accelci.yml").read_text()
    Path("accelci.yml").write_text("targets: [")
    night(repo)
    (news,) = notices(github)
    assert ("No plan could be made" in news, "The driver hangs" in issue["body"]) == (True, True)

    Path("accelci.yml").write_text(config)
    night(repo)
    assert issue["state"] == "closed"


def test_a_run_where_nothing_ran_closes_nothing(github, repository):
    repo = repository(ON)
    run = repo.start(events.schedule())
    github.artifacts.clear()  # the plan job broke before its upload
    run.needs["plan"] = "failure"
    run.end("failure").keep_issue()
    assert "The plan job failed" in the_issue(github)["body"]

    repo.start(events.schedule(), ACCELCI_DISABLED="cpu cuda npu").conclude().keep_issue()
    assert the_issue(github)["state"] == "open"
    night(repo)
    assert the_issue(github)["state"] == "closed"


def test_a_target_keeps_its_failures_when_switched_off_but_not_when_unscheduled(github, repository):
    repo = repository(ON)
    night(repo, npu=[failed(A)])

    repo.start(events.schedule(), ACCELCI_DISABLED="npu").finish().keep_issue()
    assert the_issue(github)["state"] == "open"
    night(repository(ON, npu="when: {events: pull-request}"))
    assert the_issue(github)["state"] == "closed"


def test_a_run_whose_turn_was_dropped_or_that_ends_late_is_counted_in_its_place(github, repository):
    repo = repository(ON, suites=SOAK)
    night(repo)
    late = repo.start(events.schedule())
    repo.run(events.schedule(WEEKLY), cuda=[failed(B, suite="soak")]).end("cancelled")

    night(repo, npu=[failed(A)])
    late.finish(cpu=[failed("tests/old.py::test_old")]).keep_issue()

    body = the_issue(github)["body"]
    assert (A in body, B in body, "test_old" in body) == (True, True, False)


def test_a_lost_list_is_rebuilt_and_a_stale_one_repeats_no_comment(github, repository):
    def lose(run):
        own = [a for a in github.artifacts if a["workflow_run"]["id"] == run.id]
        github.artifacts.remove(next(a for a in own if a["name"] == "accelci-issue"))

    repo = repository(ON, suites=SOAK)
    lose(night(repo, WEEKLY, cuda=[failed(B, suite="soak")]))
    night(repo)
    assert (the_issue(github)["state"], B in the_issue(github)["body"], notices(github)) == ("open", True, [])

    for _ in range(2):
        lose(night(repo, npu=[failed(A)]))
    assert len(notices(github)) == 1


def test_it_is_found_by_author_and_marker_on_any_page_and_survives_people(github, repository):
    repo = repository(ON)
    night(repo, npu=[failed(A)])
    issue = the_issue(github)
    copy = github.add_issue("visitor", "A copy", issue["body"])
    github.add_issue(server.BOT, "A pull request", issue["body"], pull_request={"url": "pull"})
    for _ in range(120):
        github.add_issue(server.BOT, "Another", "See `<!-- accelci issue -->`")
    issue["body"] = f"I am on it.\n{issue['body']}\nSo am I.".replace("\n", "\r\n")

    night(repo, npu=[failed(B)])
    assert (issue["body"][:11], issue["body"][-8:]) == ("I am on it.", "So am I.")
    assert (A in issue["body"], B in issue["body"], B in copy["body"]) == (False, True, False)

    issue["body"] = "All my own words."
    for _ in range(2):
        night(repo, npu=[failed(B)])
    assert (issue["body"][:17], issue["body"].count(B)) == ("All my own words.", 1)

    issue["state"] = "closed"
    night(repo, npu=[failed(B)])
    assert (issue["state"], len(notices(github))) == ("closed", 1)
    night(repo, npu=[failed(A), failed(B)])
    assert (the_issue(github)["state"], len(notices(github))) == ("open", 2)

    issue.update(locked=True, title="Locked")
    night(repo, cpu=[failed(A)])
    assert (issue["state"], the_issue(github)["state"]) == ("closed", "open")


def test_refusals_cost_no_problem(github, repository):
    repo = repository(ON.replace("true", "{labels: ci, assignees: gone}"))
    github.fail("POST .*/issues$", 410, message="Issues are disabled for this repo")
    refused = repo.run(events.schedule(), npu=[failed(A)]).keep_issue()
    assert (refused.exit_code, "Turn on the repository's issues" in refused.output) == (3, True)

    done = repo.run(events.schedule(), npu=[failed(A)]).keep_issue()

    assert "without its assignees" in done.output
    assert (the_issue(github)["labels"], A in the_issue(github)["body"]) == ([{"name": "ci"}], True)


def test_thousands_of_failures_fit(github, repository):
    repo = repository(ON)
    night(repo, cpu=[failed(A)])
    the_issue(github)["body"] += "\n" + "é" * 20_000

    night(repo, npu=[failed(f"tests/test_ü.py::test_{n}", message="😀" * 300) for n in range(2000)])

    body = the_issue(github)["body"]
    assert (len(body.encode()) <= 65_536, body.count("é")) == (True, 20_000)
    assert all("more left out for space" in text for text in (body, *notices(github)))


PIECES = [
    "`",
    "\n",
    " ",
    "<b>",
    "[a](http://b)",
    "@all",
    "#1",
    "**",
    "<!-- accelci issue ends -->",
    "\\",
    "a",
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


@settings(derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_users_text_stays_text(name, message):
    text = IssueText("accelci", "https://github.example/octo/lib")
    problems = [Problem(parts=[], test=name, place=name, text=message), Problem(parts=[], text=message)]

    body = text.body(problems)

    inline = [child for token in MarkdownIt().parse(body) for child in token.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline"}
    assert not any("@all" in token.content for token in inline if token.type == "text")
    assert text.body([], body) == text.body([])


@pytest.mark.parametrize("setting", [ON, ON.replace("true", "false")], ids=["on", "off"])
def test_only_its_own_job_may_write_issues(repository, setting):
    repository(setting, npu="required: false")
    jobs = {
        (path.stem, name): job
        for path in Path(".github/workflows").iterdir()
        for name, job in yaml.safe_load(path.read_text())["jobs"].items()
        if "issues" in job.get("permissions", {})
    }

    assert set(jobs) == ({("accelci", "issue"), ("accelci-optional", "issue")} if setting == ON else set())
    for job in jobs.values():
        assert job["if"] == "always() && github.event_name == 'schedule'"
        assert [step["uses"] for step in job["steps"]] == ["example/accelci@v1"]


def test_a_failed_plan_of_a_workflow_that_is_gone_does_not_keep_it_open(github, repository):
    repo = repository(ON, npu="required: false")
    Path("accelci.yml").write_text("targets: [")
    night(repo, kind="optional")
    assert the_issue(github)["state"] == "open"

    repository(ON, npu="required: false")
    night(repo)
    assert the_issue(github)["state"] == "open"
    night(repository(ON))
    assert the_issue(github)["state"] == "closed"
