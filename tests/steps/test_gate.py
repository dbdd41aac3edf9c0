"""The required check is green only when everything required ran and passed."""

from pathlib import Path

import pytest
import yaml
from msgspec.json import encode
from msgspec.structs import replace
from support.github import events
from support.github.flow import accelci
from support.results import case, failed, job, passed, skipped

from accelci.results import Fault, Outcome

DOCS_ONLY = "when: {paths-ignore: ['*.md']}"


def test_a_job_that_never_reported_or_was_cut_short_is_red(github, repository):
    repo = repository()
    run = repo.start(events.push_to_pull(github))
    run.test("cpu")
    github.upload(run.id, "accelci.result.cuda.1", {"results.json": b'{"format": 1, "job": "cu'})

    assert run.conclude().verdict == 1
    assert "No results from cuda and npu" in repo.comment
    assert "is not a whole results file" in repo.comment


@pytest.mark.parametrize(
    ("cases", "fields", "code", "words"),
    [
        ([passed()], {"finished": False}, 1, "Did not finish on npu"),
        ([skipped()], {}, 1, "No test ran on npu"),
        ([], {}, 1, "no test was collected"),
        ([passed()], {"backend": "cpu"}, 1, "it ran on cpu, not on npu"),
        ([passed()], {"faults": [Fault(cause="It fell off.", fatal=True)]}, 3, "Infrastructure fault on npu"),
        ([passed()], {"faults": [Fault(cause="It is busy.")]}, 0, "1 problem worked around"),
        ([case(Outcome.FLAKY)], {}, 0, "1 test passed only on a retry"),
    ],
)
def test_the_gate_follows_each_jobs_verdict(github, repository, cases, fields, code, words):
    repo = repository()
    run = repo.start(events.push_to_pull(github))
    run.test("cpu")
    run.test("cuda")
    run.test("npu", cases, **fields)

    assert run.conclude().verdict == code
    assert words in repo.comment


@pytest.mark.parametrize(
    ("ending", "words"),
    [("failure", "No results from"), ("cancelled", "Cancelled on"), ("skipped", "No results from")],
)
def test_a_matrix_that_gave_nothing_is_red_however_it_ended(github, repository, ending, words):
    repo = repository()
    run = repo.start(events.push_to_pull(github))
    run.needs["test"] = ending

    assert run.conclude().verdict == 1
    assert f"{words} cpu, cuda and npu" in repo.comment


def test_a_job_that_failed_after_its_tests_passed_is_red(github, repository):
    repo = repository()
    run = repo.start(events.push_to_pull(github))
    for target in run.targets:
        run.test(target)
    run.needs["test"] = "failure"

    assert run.conclude().verdict == 1
    assert "The test job failed" in repo.comment


def test_a_bad_config_is_red_and_the_comment_says_why(github, repository):
    repo = repository()
    Path("accelci.yml").write_text(Path("accelci.yml").read_text() + "shedule: x")
    run = repo.run(events.push_to_pull(github))

    assert (run.planned.exit_code, run.verdict) == (2, 1)
    assert "Did you mean 'schedule'?" in repo.comment


@pytest.mark.parametrize("ending", ["failure", "cancelled", "success"])
def test_a_run_whose_plan_is_gone_is_red(github, repository, ending):
    run = repository().start(events.push_to_pull(github))
    github.artifacts.clear()
    run.needs["plan"] = ending

    assert run.gate().exit_code == 1


def test_an_empty_plan_is_green_and_says_why(github, repository):
    repo = repository(DOCS_ONLY)
    run = repo.run(events.push_to_pull(github, ["README.md"]))

    assert run.planned.outputs["has-jobs"] == "false"
    assert run.planned.outputs["matrix"] == '{"include":[]}'
    assert run.verdict == 0
    assert "✅ accelci: Nothing to run: no change in its paths" in repo.comment


def test_shards_that_together_ran_no_test_are_red(github, repository):
    repo = repository(cuda="shards: 2", npu="shards: 2")
    run = repo.start(events.push_to_pull(github))
    run.test("cpu")
    run.test("cuda@1of2")
    for shard in ("cuda@2of2", "npu@1of2", "npu@2of2"):
        run.test(shard, [])

    assert run.conclude().verdict == 1
    assert "No test ran on npu\n" in repo.comment


@pytest.mark.parametrize(("cases", "verdict"), [([failed()], 1), ([passed()], 0)])
def test_an_unrelated_label_runs_nothing_and_keeps_the_verdict(github, repository, cases, verdict):
    repo = repository(npu="when: {labels: npu}")
    repo.run(events.push_to_pull(github), cuda=cases)

    for label in ("bug", "docs"):
        run = repo.run(events.add_label(github, label))
        assert (run.targets, run.verdict) == ([], verdict)
    assert ("1 failure on cuda" in repo.comment) == bool(verdict)


def test_a_label_runs_only_what_the_commit_has_no_result_for(github, repository):
    repo = repository(cuda="shards: 2", npu="when: {labels: npu}")
    first = repo.start(events.push_to_pull(github))
    first.test("cpu")
    first.test("cuda@1of2")
    first.end("cancelled")

    run = repo.run(events.add_label(github, "NPU"))

    assert [entry["id"] for entry in run.matrix] == ["cuda@1of2", "cuda@2of2", "npu"]
    assert run.verdict == 0
    assert "Passed on cpu, cuda and npu" in repo.comment


def test_a_label_does_not_stand_in_for_approval(github, repository):
    repo = repository(npu="when: {labels: npu}")
    repo.run(events.push_to_pull(github, repo=events.FORK))

    run = repo.run(events.add_label(github, "npu"))

    assert (run.targets, run.verdict) == ([], 1)


def test_no_other_event_posts_under_the_pull_requests_names(github, repository):
    repo = repository()
    event = events.push_to_pull(github)
    repo.run(event, cuda=[failed()])

    run = repo.run(events.manual("cuda", branch="topic-1", commit=event.head["sha"]))

    assert run.targets == ["cuda"]
    statuses = github.latest_statuses(event.head["sha"])
    assert statuses["accelci / cuda"]["state"] == "failure"
    assert statuses["accelci / cuda (manual, partial)"]["state"] == "success"


def test_only_the_test_workflow_has_a_gate_and_it_is_never_skipped(repository):
    repository(npu="required: false")
    workflows = {path.stem: yaml.safe_load(path.read_text()) for path in Path(".github/workflows").iterdir()}

    gates = {
        name: job
        for name, flow in workflows.items()
        for job in flow["jobs"].values()
        if "gate" in job["name"]
    }

    assert list(gates) == ["accelci"]
    assert gates["accelci"]["if"] == "always()"
    triggers = workflows["accelci"][True]  # YAML reads `on` as true
    assert set(triggers) == {"pull_request", "push", "merge_group", "workflow_dispatch"}
    assert list(triggers["pull_request"]) == ["types"]  # no path filter, which would leave the check pending


def test_a_gate_that_needs_no_job_and_has_no_plan_is_not_green(github, repository):
    run = repository().start(events.push_to_pull(github))
    github.artifacts.clear()
    Path("accelci.yml").unlink()  # it has no checkout
    run.needs = {}
    assert run.gate().exit_code == 2

    run.github.upload(run.id, "accelci.result.cpu.1", {"results.json": encode(job("cpu", [passed()]))})
    done = run.gate()
    assert done.exit_code == 2
    assert "neither a plan nor a config" in done.output


def test_pull_request_target_never_answers_for_the_change(github, repository):
    event = events.push_to_pull(github)
    event.name = "pull_request_target"

    run = repository().run(event)

    assert (run.targets, run.verdict) == ([], 1)
    assert "Trigger the workflow with `pull_request`" in run.planned.output


def test_a_docs_change_does_not_wave_through_what_is_ahead_of_it_in_the_queue(github, repository):
    repo = repository(DOCS_ONLY)
    github.ahead_in_queue = [{"filename": "src/lib.py"}]

    assert repo.start(events.merge_queue(github, ["README.md"])).targets == ["cpu", "cuda", "npu"]


def test_the_optional_workflows_forecast_never_replaces_a_failure(github, repository):
    repo = repository(npu="when: {paths: npu/}", cuda="required: false")
    event = events.push(github)
    github.fail("compare", 500, times=4)  # so this plan is unsure, and runs npu
    repo.run(event, npu=[failed()])

    repo.run(event, "optional")

    assert github.latest_statuses(event.sha)["accelci / npu (push)"]["state"] == "failure"


def test_the_reusable_workflows_optional_gate_has_another_name(repository):
    repository()
    accelci("init", "--reusable")

    jobs = yaml.safe_load(Path(".github/workflows/accelci-reusable.yml").read_text())["jobs"]

    assert jobs["gate"]["name"].endswith("${{ inputs.scope == 'optional' && ' (optional)' || '' }}")


def test_a_job_whose_host_could_not_run_some_tests_is_red_for_the_host(github, repository, project):
    project.simulate("cuda", 2, model="MIG")
    project.configure(**{f"n{n}": {"run": "true", "nproc": n} for n in (1, 2)})
    result = project.run().result
    repo = repository()
    run = repo.start(events.push_to_pull(github))
    run.test("cpu")
    run.test("npu")
    run.test("cuda", [replace(each, suite="ranks") for each in result.cases], faults=result.faults)

    assert run.conclude().verdict == 3
    assert "Infrastructure fault on cuda" in repo.comment and "MIG" in repo.comment
