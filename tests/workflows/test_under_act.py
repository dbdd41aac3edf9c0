"""The generated workflows and the real action, run by act in a separate repository."""

import io
import json
import zipfile

import pytest
import yaml
from support.github import events, server
from support.hosts import SimulatedHost

BACKENDS = ["cuda", "rocm", "xpu", "npu", "mlu"]

RANKS = """
import os
import pytest
import torch
import torch.distributed as dist

@pytest.mark.nproc(2)
def test_all_reduce(rank, device):
    backend = os.environ["ACCELCI_BACKEND"]
    total = torch.tensor([rank + 1.0], device=device if backend in ("npu", "mlu") else "cpu")
    dist.all_reduce(total)
    assert total.item() == 3
    if backend != "cpu":
        import simulated_runtime
        seen = [str(index) for index in simulated_runtime.visible()]
        assert len(seen) == 2
        assert seen == os.environ["ACCELCI_DEVICES"].split(",")
    assert "the-job-token" not in os.environ.values()
    assert (backend, rank) != BROKEN, "a wrong sum"
"""


def unzip(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def test_six_backends_give_one_comment_and_one_bad_rank_turns_the_gate_red(github, consumer, tmp_path):
    targets = {"cpu": {"runs-on": "ubuntu-latest", "devices": 2}} | {
        name: {
            "runs-on": ["self-hosted", name],
            "devices": 4,
            "env": SimulatedHost(name, 4, tmp_path / name).env,
        }
        for name in BACKENDS
    }
    config = yaml.safe_dump({"targets": targets, "suites": {"ranks": {"pytest": "tests"}}}, sort_keys=False)
    consumer.commit({"accelci.yml": config, "tests/test_sum.py": "BROKEN = None" + RANKS})

    first = events.push_to_pull(github)
    finished = consumer.run(first)

    assert finished.jobs == dict.fromkeys(["plan", "lint", *targets, "report", "accelci gate"], "success")
    (comment,) = github.bot_comments()
    assert "✅ accelci: Passed on cpu, cuda, rocm, xpu, npu and mlu" in comment
    assert f"Commit `{first.head['sha'][:7]}` · 6 passed" in comment
    states = {name: status["state"] for name, status in github.latest_statuses(first.head["sha"]).items()}
    assert states == {f"accelci / {name}": "success" for name in targets}
    artifacts = github.run_artifacts(finished.run["id"])
    for name in targets:
        result = json.loads(unzip(artifacts[f"accelci.result.{name}.1"])["results.json"])
        (attempt,) = result["cases"][0]["attempts"]
        assert (result["backend"], attempt["world_size"], len(attempt["devices"])) == (name, 2, 2)
    assert "test_all_reduce" in unzip(artifacts["accelci-html-report-1"])["report.html"]

    consumer.commit({"tests/test_sum.py": 'BROKEN = ("npu", 1)' + RANKS})
    second = events.push_to_pull(github)
    finished = consumer.run(second)

    assert {job for job, result in finished.jobs.items() if result == "failure"} == {"npu", "accelci gate"}
    (comment,) = github.bot_comments()
    assert f"Commit `{second.head['sha'][:7]}` · 1 failed, 5 passed" in comment
    assert "❌ accelci: 1 failure on npu" in comment
    assert "npu, rank 1 of 2" in comment
    assert "a wrong sum" in comment
    assert "Only on npu; passes on cpu, cuda, mlu, rocm and xpu" in comment
    assert "accelci run --target npu --suite ranks --test tests/test_sum.py::test_all_reduce" in comment
    assert "file=tests/test_sum.py,line=19" in finished.log


def gate(finished):
    (found,) = ((name, result) for name, result in finished.jobs.items() if "gate" in name)
    return found


QUICK = """
when: {paths-ignore: "*.md"}
lint: {enabled: false}
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
  lab: {backend: cpu, runs-on: [self-hosted, lab], devices: 1}
suites:
  quick: {run: "true", nproc: 1}
"""


@pytest.mark.parametrize(
    "outsider",
    [{"repo": events.FORK, "author": "visitor"}, {"author": "dependabot[bot]"}],
    ids=["fork", "dependabot"],
)
def test_a_change_from_outside_waits_is_approved_and_runs_again(github, consumer, outsider):
    consumer.commit({"accelci.yml": QUICK})
    github.permissions["maintainer"] = "write"
    event = events.push_to_pull(github, **outsider)

    first = consumer.run(event, token=server.READ_ONLY)
    assert first.jobs == {"plan": "success", "cpu": "success", "report": "success", "accelci gate": "failure"}
    assert not github.bot_comments()

    assert consumer.run(events.workflow_run(first.run), "accelci-comment").jobs == {"comment": "success"}
    assert "Waiting for approval to run on lab" in github.bot_comments()[0]

    assert consumer.run(events.comment(github, "maintainer", "Nice"), "accelci-command").jobs == {}
    consumer.run(events.comment(github, "maintainer", "/accelci run lab"), "accelci-command")
    assert github.reruns == [(first.run["id"], "all")]

    second = consumer.run(event, run=first.run, token=server.READ_ONLY)
    if "repo" in outsider:
        ((_, inputs),) = github.dispatches
        followed = consumer.run(events.manual(inputs=inputs), "accelci-comment")
        assert followed.jobs == dict.fromkeys(["comment", "wait", "outcome"], "success")
    else:
        consumer.run(events.workflow_run(second.run), "accelci-comment")
    assert gate(second) == ("accelci gate", "success")
    (comment,) = github.bot_comments()
    assert "Passed on cpu and lab" in comment


def test_docs_only_and_merge_queue_runs_answer_for_the_required_check(github, consumer):
    consumer.commit({"accelci.yml": QUICK})

    docs = consumer.run(events.push_to_pull(github, ["README.md"]))
    queued = consumer.run(events.merge_queue(github), options=["--var", "ACCELCI_DISABLED=lab"])

    assert docs.jobs == dict.fromkeys(["plan", "report", "accelci gate"], "success")
    assert queued.jobs == dict.fromkeys(["plan", "cpu", "report", "accelci gate"], "success")
    (comment,) = github.bot_comments()
    assert "Nothing to run" in comment


def test_a_new_base_gets_a_new_verdict_and_other_edits_run_no_test(github, consumer):
    consumer.commit({"accelci.yml": QUICK.replace("true", "false")})
    without_tests = {"plan": "success", "report": "success"}
    docs = consumer.run(events.push_to_pull(github, ["README.md"], base="stacked"))
    assert gate(docs) == ("accelci gate", "success")

    moved = consumer.run(events.change_base(github, "main", ["README.md", "src/lib.py"]))
    assert moved.jobs == without_tests | dict.fromkeys(["cpu", "lab", "accelci gate"], "failure")

    assert consumer.run(events.edit_title(github)).jobs == without_tests | {"accelci gate": "failure"}

    github.pulls[1]["state"] = "closed"
    github.requests.clear()
    assert consumer.run(events.edit_title(github)).jobs == {"accelci gate (closed)": "success"}
    assert not github.requests


def test_the_gate_sees_a_label_that_fired_no_event(github, consumer, monkeypatch):
    consumer.commit({"accelci.yml": QUICK.replace("lab], ", "lab], when: {labels: lab}, ")})
    upload = github.upload

    def upload_and_label(*arguments):
        upload(*arguments)
        events.add_label(github, "lab")

    monkeypatch.setattr(github, "upload", upload_and_label)

    finished = consumer.run(events.push_to_pull(github))

    assert finished.jobs == {
        "plan": "success",
        "cpu": "success",
        "report": "success",
        "accelci gate": "failure",
    }
    assert "the label `lab` was set after" in github.bot_comments()[0]


SHARDED = """
axes: {python: "3.12"}
lint: {enabled: false}
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1, shards: 2, secrets: HUB_TOKEN}
  lab: {backend: cpu, runs-on: self-hosted, devices: 1, required: false, when: {labels: lab}}
suites:
  unit: {pytest: tests, nproc: 1}
"""
READS_A_SECRET = """
import os

def test_secret():
    assert os.environ["STAND_IN_PYTHON"] == os.environ["ACCELCI_AXIS_PYTHON"] == "3.12"
    assert not os.environ["HUB_TOKEN"], "it is " + os.environ["HUB_TOKEN"]
"""


def test_a_push_sets_the_baseline_and_a_label_adds_an_optional_target(github, consumer):
    tests = {f"tests/test_{name}.py": "def test_it(): pass" for name in "abc"}
    consumer.commit({"accelci.yml": SHARDED, "tests/test_secret.py": READS_A_SECRET} | tests)
    secret = ["--secret", "HUB_TOKEN=hub-secret-value"]

    assert gate(consumer.run(events.push(github), options=secret)) == ("accelci gate (push)", "failure")
    first = consumer.run(events.push_to_pull(github), options=secret)

    assert "Fetch the frozen timings" in first.log
    (comment,) = github.bot_comments()
    assert "No new failures; 1 test also fails on main" in comment
    assert "1 failed, 3 passed" in comment
    assert "it is ***" in comment
    assert "hub-secret-value" not in str(
        [unzip(data) for data in github.run_artifacts(first.run["id"]).values()]
    )

    labelled = events.add_label(github, "lab")
    assert consumer.run(labelled).jobs == {"plan": "success", "report": "success", "accelci gate": "failure"}
    optional = consumer.run(labelled, "accelci-optional", options=secret)

    assert optional.jobs == dict.fromkeys(["plan", "lab (python 3.12)", "report lab"], "success")
    (comment,) = github.bot_comments()
    assert "| Suite | ❌ cpu | ✅ lab (optional) |" in comment


CALLER = """
name: tests
on: pull_request
jobs:
  accelci:
    uses: ./.github/workflows/accelci-reusable.yml
"""


def test_the_reusable_workflow_does_the_same_job(github, consumer):
    consumer.commit({"accelci.yml": QUICK, ".github/workflows/tests.yml": CALLER}, init=["--reusable"])

    finished = consumer.run(events.push_to_pull(github), "tests")

    assert gate(finished)[1] == "success"
    (comment,) = github.bot_comments()
    assert "Passed on cpu and lab" in comment


def test_lint_findings_on_added_lines_reach_the_comment_and_the_gate(github, consumer):
    habit = "import torch\n\nx = torch.zeros(1, device=torch.accelerator.current_device_index())\nx.cuda()\n"
    config = "targets: {npu: {runs-on: x, devices: 1, when: {events: push}}}\nsuites: {a: {pytest: tests}}"
    consumer.commit({"accelci.yml": config, "old.py": habit})
    consumer.git("switch", "--create", "topic")
    consumer.commit({"new.py": habit})
    event = events.push_to_pull(github)
    event.head["sha"] = consumer.git("rev-parse", "HEAD")
    consumer.git("switch", "main")
    consumer.git("merge", "--no-ff", "topic", "--message", "merge")

    finished = consumer.run(event)

    assert (finished.jobs["lint"], finished.jobs["accelci gate"]) == ("failure", "failure")
    (comment,) = github.bot_comments()
    assert "❌ accelci: The portability lint found" in comment
    assert "`new.py:" in comment
    assert "old.py" not in comment
