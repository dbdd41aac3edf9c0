"""Schedules, drafts and failed uploads, with the generated workflows and the real action under act."""

from support.github import events

CONFIG = """
lint: {enabled: false}
schedule: "0 3 * * *"
failure-issue: {labels: [ci, "needs: triage"]}
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
suites:
  quick: {run: test ! -e broken, nproc: 1, when: {drafts: false, labels: quick}}
"""


def test_a_failing_schedule_opens_one_issue_and_the_next_green_run_closes_it(github, consumer):
    consumer.commit({"accelci.yml": CONFIG, "broken": ""})

    red = consumer.run(events.schedule())

    assert {job for job, result in red.jobs.items() if result == "failure"} == {
        "cpu",
        "accelci gate (schedule)",
    }
    (issue,) = github.issues.values()
    assert (issue["state"], issue["labels"]) == ("open", [{"name": "ci"}, {"name": "needs: triage"}])
    assert "`quick` on cpu" in issue["body"]
    assert "accelci-issue" in github.run_artifacts(red.run["id"])

    (consumer.directory / "broken").unlink()
    consumer.commit({})
    green = consumer.run(events.schedule())

    assert set(green.jobs.values()) == {"success"}
    assert [issue["state"] for issue in github.issues.values()] == ["closed"]


def test_neither_a_draft_nor_a_closed_pull_request_gets_the_required_check(github, consumer):
    consumer.commit({"accelci.yml": CONFIG})

    draft = consumer.run(events.push_to_pull(github, draft=True, labels=["quick"]))
    ready = consumer.run(events.mark_ready(github))
    github.pulls[1]["state"] = "closed"
    closed = consumer.run(events.add_label(github, "backport"))

    assert draft.jobs == dict.fromkeys(["plan", "report", "accelci gate (draft)"], "success")
    assert ready.jobs == dict.fromkeys(["plan", "cpu", "report", "accelci gate"], "success")
    assert closed.jobs == {"accelci gate (closed)": "success"}


def test_a_failed_upload_names_the_quota_and_the_gate_is_red(github, consumer):
    consumer.commit({"accelci.yml": CONFIG})
    github.storage_is_full = True

    finished = consumer.run(events.manual("cpu"))

    assert finished.jobs["plan"] == finished.jobs["accelci gate (workflow_dispatch, partial)"] == "failure"
    assert "If the log above names the storage quota" in finished.log
