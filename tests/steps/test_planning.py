"""What the plan job learns from the event, the checkout and the API."""

import json
import time
from pathlib import Path

import msgspec
import pytest
from support.github import events, server
from support.github.flow import Run, accelci
from support.results import failed, passed
from support.tools import git

from accelci.github.runners import standby_mark
from accelci.job import Shard
from accelci.shards import ShardFilter
from accelci.timings import Timings

NPU_PATHS = "when: {paths: ['npu/**']}"
ALL, WITHOUT_NPU = ["cpu", "cuda", "npu"], ["cpu", "cuda"]
MANY = [f"docs/{number}.md" for number in range(3001)]


@pytest.mark.parametrize("happen", [events.push_to_pull, events.push, events.merge_queue])
@pytest.mark.parametrize(
    ("files", "targets"),
    [(["src/a.py"], WITHOUT_NPU), (["npu/a.py"], ALL), (["accelci.yml"], ALL), (MANY, ALL)],
    ids=["elsewhere", "its paths", "the config", "more than GitHub lists"],
)
def test_changed_files_select_targets(github, repository, happen, files, targets):
    assert repository(npu=NPU_PATHS).start(happen(github, files)).targets == targets


def test_a_file_on_the_last_page_or_moved_away_counts(github, repository):
    moved = {"filename": "src/a.py", "previous_filename": "npu/a.py"}

    assert repository(npu=NPU_PATHS).start(events.push_to_pull(github, [*MANY[:250], moved])).targets == ALL


def test_everything_runs_when_the_changes_are_not_certain(github, repository):
    repo = repository(npu=NPU_PATHS)
    overtaken = events.push_to_pull(github)
    latest = events.push_to_pull(github)
    unsure = [
        overtaken,
        events.push(github, before="0" * 40),
        events.push(github, forced=True),
        events.schedule(),
    ]
    assert [repo.start(event).targets for event in unsure] == [ALL] * 4

    github.fail("/files", 500, times=100)
    run = repo.start(latest)
    assert run.targets == ALL
    assert "Everything runs: GitHub answered" in run.planned.output


def test_the_merge_commit_gives_the_changes_without_a_request(github, repository):
    repo = repository(npu=NPU_PATHS, cuda="when: {paths: 'küda/'}")
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "base")
    git("switch", "-c", "topic")
    Path("küda").mkdir()
    Path("küda/a b.py").touch()
    git("add", ".")
    git("commit", "-m", "change")
    event = events.push_to_pull(github, MANY)
    event.head["sha"] = git("rev-parse", "HEAD")
    local = accelci("plan", "--since", "main")
    git("switch", "main")
    git("merge", "--no-ff", "topic", "-m", "merge")

    assert repo.start(event).targets == WITHOUT_NPU
    assert not [request for request in github.requests if "/files" in request]
    assert "RUN  cuda  `küda/a b.py` changed" in local.output
    assert "SKIP  npu   no change in its paths" in local.output
    assert "finds no commit" in accelci("plan", "--since", "nowhere").output


def test_events_select_targets(github, repository):
    repo = repository(npu="when: {events: [schedule, merge-queue]}")
    happenings = [events.push_to_pull(github), events.schedule(), events.merge_queue(github), events.manual()]

    assert ["npu" in repo.start(event).targets for event in happenings] == [False, True, True, False]
    assert repo.start(events.manual("npu, cpu")).targets == ["cpu", "npu"]
    assert "Did you mean 'npu'?" in repo.start(events.manual("npuu")).planned.output


def runner(status, *labels):
    return {"status": status, "labels": [{"name": label} for label in ("self-hosted", *labels)]}


def test_a_target_with_no_runner_online_is_not_queued(github, repository, waits):
    repo = repository(targets="xpu: {runs-on: scale-set, devices: 2, autoscaled: true}")
    github.runners = {"repo": [runner("offline", "npu")], "org": [runner("online", "CUDA")]}

    run = repo.start(events.push_to_pull(github), ACCELCI_RUNNER_TOKEN="admin").finish()

    assert (run.targets, run.verdict) == (["cpu", "cuda", "xpu"], 3)
    assert "🔌 accelci: No runner is online for npu" in repo.comment
    assert sum(waits) == 30


def test_a_one_job_runner_that_is_between_jobs_counts_as_online(github, repository, monkeypatch):
    repo = repository()
    github.runners = {"repo": [], "org": [runner("online", "cuda")]}
    # Its successor registers and connects, while the other target's runner ends its job.
    later = [{"repo": [runner("offline", "npu")]}, {"repo": [runner("online", "npu")], "org": []}]
    monkeypatch.setattr("time.sleep", lambda _: github.runners.update(later.pop(0)))

    assert repo.start(events.push_to_pull(github), ACCELCI_RUNNER_TOKEN="admin").targets == ALL


@pytest.mark.parametrize(("age", "targets"), [(0, ALL), (601, WITHOUT_NPU), (-86400, WITHOUT_NPU)])
def test_a_standby_counts_as_online_until_it_expires(github, repository, waits, age, targets):
    repo = repository()
    standby = runner("offline", "npu") | {"name": f"lab-{standby_mark(time.time() - age)}-0badcafe-123456"}
    github.runners = {"repo": [standby], "org": [runner("online", "cuda")]}

    assert repo.start(events.push_to_pull(github), ACCELCI_RUNNER_TOKEN="admin").targets == targets


def test_the_plan_does_not_wait_for_a_host_that_it_does_not_need(github, repository, waits):
    repo = repository(npu="when: {labels: [npu]}")
    github.runners = {"repo": [], "org": [runner("online", "cuda")]}

    assert repo.start(events.push_to_pull(github), ACCELCI_RUNNER_TOKEN="admin").targets == WITHOUT_NPU
    assert waits == []


def test_runners_that_the_token_cannot_see_are_not_taken_for_offline(github, repository, waits):
    repo = repository()
    github.runners = {"repo": [runner("offline", "npu")], "org": [runner("online", "cuda")]}
    event = events.push_to_pull(github)

    assert (
        repo.start(event, ACCELCI_RUNNER_TOKEN=server.token({"administration": "read"})).targets
        == WITHOUT_NPU
    )
    assert repo.start(event, ACCELCI_RUNNER_TOKEN=server.token({})).targets == ALL


def test_workflows_that_are_older_than_the_config_are_noticed(github, repository):
    repo = repository()
    config = Path("accelci.yml")
    config.write_text(config.read_text() + "axes: {torch: ['2.8']}\n")
    assert "older" not in repo.start(events.push_to_pull(github)).planned.output

    config.write_text(config.read_text() + "secrets: HF_TOKEN\n")
    repo.run(events.push_to_pull(github))
    assert "The workflows are older than accelci.yml. Run `accelci init`" in repo.comment


def test_failures_are_compared_with_the_base_branch(github, repository):
    repo = repository()
    old, mended, new = "tests/a.py::test_old", "tests/a.py::test_mended", "tests/b.py::test_new"
    repo.run(events.push(github), npu=[failed(old), failed(mended), passed(new)])

    repo.run(events.push_to_pull(github), npu=[failed(old), passed(mended), failed(new)])

    top, folded = repo.comment.split("🟠 1 failure that <code>main</code> has too")
    assert "1 new failure on npu" in top
    assert new in top
    assert old not in top
    assert old in folded
    assert f"🎉 1 test fixed</summary>\n\n- `{mended}`" in folded

    run = repo.run(events.push_to_pull(github), npu=[failed(old)])
    assert "No new failures; 1 test also fails on main" in repo.comment
    assert run.verdict == 1


def test_the_baseline_keeps_what_a_later_push_did_not_run_and_ignores_late_runs(github, repository):
    repo = repository(npu=NPU_PATHS)
    late = repo.start(events.push(github, ["npu/a.py"]))
    repo.run(events.push(github, ["npu/a.py"]), npu=[failed()])
    repo.run(events.push(github, ["src/a.py"]))
    late.finish()

    repo.run(events.push_to_pull(github, ["npu/a.py"]), npu=[failed()])

    assert "No new failures" in repo.comment


def test_a_fork_cannot_plant_a_baseline(github, repository):
    repo = repository()
    theirs = events.push_to_pull(github, number=2, repo=events.FORK)
    theirs.head["ref"] = "main"
    planted = {"failing": {"npu": {"ranks": ["2 tests/test_a.py::test_a"]}}}
    github.upload(
        Run(repo, theirs, "required").id, "accelci-baseline-main", {"baseline.json": json.dumps(planted)}
    )

    repo.run(events.push_to_pull(github), npu=[failed()])

    assert "1 failure on npu" in repo.comment


def test_shards_are_balanced_by_the_default_branchs_durations(github, repository):
    repo = repository(npu="shards: 2")
    seconds = {"a.py::t": 90, "b.py::t": 40, "c.py::t": 30, "d.py::t": 20}
    main = repo.start(events.push(github))
    main.test("npu@1of2", [passed(name, seconds=time) for name, time in seconds.items()])
    main.test("npu@2of2", [])
    main.conclude()

    run = repo.start(events.push_to_pull(github, base="release"))

    assert {entry["timings"] for entry in run.matrix} == {"accelci.plan.required.1"}
    timings = msgspec.json.decode(run.planned.files["timings.json"], type=Timings)
    shards = [ShardFilter(Shard(index, 2), timings, "npu") for index in (1, 2)]
    assert [sum(time for name, time in seconds.items() if s.owns("ranks", name)) for s in shards] == [90, 90]
