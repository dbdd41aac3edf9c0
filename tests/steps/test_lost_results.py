"""What GitHub withholds, drops or deletes costs no result: variables, waiting jobs and artifacts."""

import json
import re
from pathlib import Path

import yaml
from support.github import events
from support.github.act import ROOT
from support.github.flow import Run
from support.results import failed, passed

from accelci.config.model import DEFAULT_RETENTION_DAYS
from accelci.results import CaseKind

OLD = "that <code>main</code> has too"


def workflow(name):
    return yaml.safe_load(Path(f".github/workflows/{name}.yml").read_text())


def test_a_fork_learns_from_a_command_which_targets_are_off(github, repository):
    repo = repository()
    github.permissions["maintainer"] = "write"
    run = repo.run(events.push_to_pull(github, repo=events.FORK))

    repo.say("maintainer", "/accelci run", ACCELCI_DISABLED="NPU")
    assert (run.plan().targets, run.finish().verdict) == (["cpu", "cuda"], 0)

    repo.say("maintainer", "/accelci run", ACCELCI_DISABLED="")
    assert run.plan().targets == ["cpu", "cuda", "npu"]

    run.finish(npu=[failed()])
    repo.say("maintainer", "/accelci rerun", ACCELCI_DISABLED="npu")
    assert (github.reruns[-1], run.plan().targets) == ((run.id, "all"), ["cpu", "cuda"])
    inputs = workflow("accelci-command")["jobs"]["respond"]["steps"][-1]["with"]
    assert inputs["disabled"] == "${{ vars.ACCELCI_DISABLED }}"


def test_a_mistyped_switch_is_reported(github, repository):
    repo = repository()

    run = repo.start(events.push_to_pull(github), ACCELCI_DISABLED='["cuda", "nup"]').finish()

    assert run.targets == ["cpu", "npu"]
    assert "names `nup`, which is no target here. Did you mean 'npu'?" in repo.comment


def test_the_documented_caller_starts_the_comment_workflow(repository):
    repository()
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    examples = re.findall(r"^```yaml\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    (caller,) = (yaml.safe_load(text) for text in examples if "accelci-reusable.yml" in text)

    assert caller["name"] in workflow("accelci-comment")[True]["workflow_run"]["workflows"]


def test_runs_of_a_branch_do_not_take_turns_and_keep_each_others_baselines(github, repository):
    repo = repository(npu="required: false")
    assert "github.head_ref || github.run_id" in workflow("accelci")["jobs"]["report"]["concurrency"]["group"]
    push = events.push(github)
    repo.run(push, cuda=[failed()])
    unseen = github.artifacts.pop()  # its upload ends only after the next report has read
    assert unseen["name"] == "accelci-baseline-main"
    repo.run(push, "optional", npu=[failed()])
    github.artifacts.insert(0, unseen)

    pull = events.push_to_pull(github)
    repo.run(pull, cuda=[failed()])
    repo.run(pull, "optional", npu=[failed()])

    assert f"2 failures {OLD}" in repo.comment


def test_a_failed_setup_hides_no_failure_of_the_branch_and_is_forgotten(github, repository):
    repo = repository()
    no_setup = [failed("(setup)", suite="(setup)", kind=CaseKind.SETUP)]
    repo.run(events.push(github), cuda=[failed()])
    repo.run(events.push(github), cuda=no_setup, npu=no_setup)
    repo.run(events.push(github), cuda=no_setup)

    repo.run(events.push_to_pull(github), cuda=[failed()], npu=no_setup)

    assert f"1 failure {OLD}" in repo.comment
    assert "failure on npu" in repo.comment


def test_a_released_baseline_is_read_and_outranks_earlier_runs(github, repository):
    repo = repository()
    late, saver = repo.start(events.push(github)), Run(repo, events.push(github), "required")
    failing = {"cuda": {"ranks": [failed().key]}}
    released = {"format": 1, "failing": failing, "runs": {"cuda": str(saver.id)}, "timings": {"format": 1}}
    github.upload(saver.id, "accelci-baseline-main", {"baseline.json": json.dumps(released)})
    late.finish(cuda=[passed()])
    saved = json.loads(late.reported.files["baseline.json"])
    assert (saved["format"], saved["suite_runs"]["cuda"]) == (2, {"ranks": str(saver.id)})

    repo.run(events.push_to_pull(github), cuda=[failed()])

    assert f"1 failure {OLD}" in repo.comment


def test_an_optional_plan_that_fails_late_ends_the_wait_in_the_comment(github, repository):
    repo = repository(npu="required: false")
    event = events.push_to_pull(github)
    repo.run(event)
    assert "⏳" in repo.comment
    Path("accelci.yml").write_text("targets: [")

    repo.follow(repo.run(event, "optional"))

    assert "⏳" not in repo.comment
    assert "✅ accelci: Passed on cpu and cuda" in repo.comment
    assert "No plan could be made for the optional targets" in repo.comment
    condition = workflow("accelci-comment")["jobs"]["comment"]["if"]
    assert "conclusion != 'success' && github.event.workflow_run.name == 'accelci optional'" in condition


def test_results_are_kept_briefly(repository):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    steps = {step.get("id"): step for step in action["runs"]["steps"]}
    assert action["inputs"]["retention-days"]["default"] == str(DEFAULT_RETENTION_DAYS)
    assert all(
        "inputs.retention-days" in steps[name]["with"]["retention-days"] for name in ("upload", "html")
    )

    repository("retention-days: 3")

    jobs = workflow("accelci")["jobs"]
    used = (step for job in ("plan", "test", "lint", "report") for step in jobs[job]["steps"])
    assert [step["with"]["retention-days"] for step in used if step.get("id") == "accelci"] == [3] * 4
