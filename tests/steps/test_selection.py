"""Suites and known failures per target, schedules, drafts, tags and manual runs."""

import json
from pathlib import Path

import pytest
import yaml
from support.github import events
from support.github.flow import accelci
from support.results import failed, passed

from accelci.config import parse_config
from accelci.errors import UsageError
from accelci.known_failures import KnownFailures

H100 = "h100: {backend: cuda, runs-on: [self-hosted, h100], devices: 8}"
NIGHTLY, TWICE, WEEKLY = "0 3 * * *", "0 1 * * 1,4", "0 6 * * 0"
SLOW_IF_READY = "slow: {pytest: slow, targets: cuda, when: {drafts: false}}"


def config(more="", target="", suite=""):
    text = f"""
targets:
  cuda: {{runs-on: a, devices: 8, {target}}}
  H100: {{backend: cuda, runs-on: b, devices: 2}}
  free: {{backend: npu, emulate: true, runs-on: c, devices: 2}}
suites:
  ranks: {{pytest: tests, {suite}}}
{more}
"""
    return parse_config(text.encode(), Path("accelci.yml"))


def planned(*options):
    """By target, the suites that `accelci plan` selects; empty for all."""
    done = accelci("plan", "--json", *options)
    assert done.exit_code == 0, done.output
    return {entry["target"]: entry["suites"] for entry in json.loads(done.stdout)["include"]}


def triggers():
    return yaml.safe_load(Path(".github/workflows/accelci.yml").read_text())[True]  # YAML reads `on` as true


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({"suite": "targets: cude"}, "unknown target 'cude'. Did you mean 'cuda'"),
        ({"suite": "targets: free, backends: cuda"}, "'free' cannot run this suite, which runs only on cuda"),
        ({"suite": "targets: h100, nproc: 4"}, "that may run this suite has 2"),
        ({"more": "known-failures: {fre: [a]}"}, "unknown backend or target 'fre'. Did you mean 'free'"),
        ({"more": "known-failures: {'target:npu': [a]}"}, "unknown target 'npu'"),
        ({"more": "known-failures: {h100: [a], 'target:H100': [b]}"}, "an earlier key has the same meaning"),
        ({"target": "schedule: nightly"}, "targets.cuda.schedule: 'nightly' is not a cron line"),
        ({"target": "schedule: '0 24 * * *'"}, "'24' is no hour in .* Write 0 to 23"),
        ({"more": "schedule: '*/90 3 0-15 * *'"}, "'0-15' is no day"),
        ({"suite": f"schedule: '{WEEKLY}', when: {{events: push}}"}, "keeps it out of scheduled runs"),
        (
            {"target": "when: {events: push}", "suite": f"targets: cuda, schedule: '{WEEKLY}'"},
            "keeps every target of this suite out",
        ),
        ({"more": "tags: '!v0*'"}, "only exclude tags"),
    ],
)
def test_a_selection_that_cannot_work_is_refused(places, message):
    with pytest.raises(UsageError, match=message):
        config(**places)


def test_a_job_has_the_known_failures_of_its_target_and_its_backend():
    loaded = config("known-failures: {cuda: [a], 'target:cuda': [b], h100: {c: new}, npu: [d], free: [e]}")

    known = {name: KnownFailures.of(loaded, name, target.backend) for name, target in loaded.targets.items()}

    listed = {name: "".join(filter(entries.reason_for, "abcde")) for name, entries in known.items()}
    assert listed == {"cuda": "ab", "H100": "ac", "free": "de"}
    assert known["H100"].reason_for("c") == "known failure on H100: new"


def test_an_emulated_pass_outdates_only_an_emulated_targets_own_entry():
    loaded = config("known-failures: {npu: [a], free: [b], h100: [b]}")
    free, hardware = (KnownFailures.of(loaded, name, "npu", emulated=True) for name in ("free", "H100"))

    assert [free.judge(passed(name)).known_failure for name in "ab"] == [False, True]
    assert [hardware.judge(passed(name)).known_failure for name in "ab"] == [False, False]
    assert all(known.judge(failed(name)).known_failure for known in (free, hardware) for name in "ab")


def test_a_real_run_follows_its_targets_own_suites_and_known_failures(project):
    (project.path / "test_big.py").write_text("def test_big(): pass")
    (project.path / "accelci.yml").write_text("""
targets:
  old: {backend: cpu, runs-on: a, devices: 1}
  new: {backend: cpu, runs-on: b, devices: 1}
suites:
  fine: {run: "true", nproc: 1}
  odd: {run: "false", nproc: 1}
  big: {pytest: test_big.py, nproc: 1, targets: new}
known-failures: {old: [odd]}
""")

    def run(target):
        done = project.run("--target", target)
        return done.code, {case.suite: case.outcome.value for case in done.result.cases}

    assert run("old") == (0, {"fine": "passed", "odd": "xfailed", "big": "not-run"})
    assert run("new") == (1, {"fine": "passed", "odd": "failed", "big": "passed"})


def test_the_gate_wants_a_suite_only_from_its_targets(github, repository):
    repo = repository(targets=H100, suites="big: {pytest: big, targets: H100}")

    run = repo.run(events.push_to_pull(github), cpu=[passed()], cuda=[passed()], npu=[passed()])

    assert run.verdict == 0
    assert repo.comment.count("not run: runs only on h100") == 3


def scheduled(repository):
    soak = "soak: {pytest: soak, targets: cuda, schedule: '0  6 * * 0'}"
    return repository(f"schedule: '{NIGHTLY}'", npu=f"schedule: '{TWICE}'", suites=soak)


def test_each_cron_line_runs_only_what_asked_for_it(repository):
    repo = scheduled(repository)

    assert triggers()["schedule"] == [{"cron": line} for line in (NIGHTLY, TWICE, WEEKLY)]
    assert planned("--cron", NIGHTLY) == {"cpu": ["ranks"], "cuda": ["ranks"]}
    assert planned("--cron", TWICE) == {"npu": ["ranks"]}
    assert planned("--cron", WEEKLY) == {"cuda": ["soak"]}
    assert planned("--event", "push") == {"cpu": [], "cuda": [], "npu": []}
    assert "has no cron line" in accelci("plan", "--cron", "0 4 * * *").output
    unknown = repo.start(events.schedule("0 4 * * *"))
    assert (len(unknown.matrix), "no `schedule` limits" in unknown.planned.output) == (3, True)


def test_one_schedule_does_not_answer_for_another(github, repository):
    repo = scheduled(repository)
    commit = events.new_commit()
    weekly = repo.start(events.schedule(WEEKLY, commit))
    repo.run(events.schedule(NIGHTLY, commit))
    weekly.finish(cuda=[failed(suite="soak")])  # it started first, and ends last
    repo.run(events.schedule(TWICE, commit))

    red = [name for name, status in github.latest_statuses(commit).items() if status["state"] == "failure"]
    assert red == [f"accelci / cuda (schedule, {WEEKLY})"]
    repo.run(events.push_to_pull(github), cuda=[passed(), failed(suite="soak")])
    assert "1 failure that <code>main</code> has too" in repo.comment


def test_a_manual_run_picks_targets_and_suites(github, repository):
    repo = repository(suites="soak: {pytest: soak, targets: [cuda, npu], when: {events: schedule}}")
    assert list(triggers()["workflow_dispatch"]["inputs"]) == ["targets", "suites"]
    assert planned("--suite", "SOAK") == {"cuda": ["soak"], "npu": ["soak"]}
    assert planned("--suite", "soak", "--suite", "ranks", "--target", "npu") == {"npu": []}
    commit = events.new_commit()
    repo.run(events.manual(commit=commit), cuda=[failed()])

    run = repo.run(events.manual(commit=commit, inputs={"targets": "cuda", "suites": "soak"}))

    assert (run.targets, run.verdict) == (["cuda"], 0)
    states = {name: status["state"] for name, status in github.latest_statuses(commit).items()}
    assert states["accelci / cuda (manual)"] == "failure"
    assert states["accelci / cuda (manual, partial)"] == "success"
    repo.run(events.push_to_pull(github), cuda=[failed()])
    assert "1 failure that <code>main</code> has too" in repo.comment


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"suites": "rank"}, "There is no suite 'rank'. Did you mean 'ranks'?"),
        ({"targets": "*"}, "There is no target '*'."),
        ({"targets": "cpu", "suites": "big ranks"}, "No target of this run can run the suite 'big'."),
        ({"targets": "cpu, cuda", "suites": "big"}, "The target 'cpu' can run no suite of this run."),
        ({"targets": "npu"}, "The target 'npu' is optional, and this workflow does not run it."),
        ({"targets": "cpu npu"}, "The target 'npu' is optional, and this workflow does not run it."),
        ({"suites": "ranks late"}, "No target of this run can run the suite 'late'. Start the optional"),
        ({"targets": "cpu xpu"}, "The target 'xpu' is switched off by the variable"),
        ({"suites": "ranks rare"}, "No target of this run can run the suite 'rare'."),
    ],
)
def test_a_manual_run_never_passes_without_what_it_names(repository, inputs, message):
    only = {"big": "cuda", "late": "npu", "rare": "xpu"}
    suites = "\n  ".join(f"{suite}: {{pytest: {suite}, targets: {on}}}" for suite, on in only.items())
    repo = repository(suites=suites, npu="required: false", targets="xpu: {runs-on: xpu, devices: 2}")

    run = repo.start(events.manual(inputs=inputs), ACCELCI_DISABLED="xpu").finish()

    assert (run.targets, run.verdict, message in run.planned.output) == ([], 1, True)


def test_a_tag_runs_whatever_changed_and_leaves_the_branch_alone(github, repository):
    only_tags = "when: {events: tag}"
    repo = repository("tags: v*\nbranches: []", cuda="when: {events: push, paths: cuda/}", npu=only_tags)
    assert triggers()["push"] == {"tags": ["v*"]}
    assert list(planned("--event", "tag")) == ["cpu", "cuda", "npu"]
    assert repo.start(events.push(github)).targets == ["cpu"]

    run = repo.run(events.push_tag("v1.0"))

    assert set(github.latest_statuses(run.event.sha)) == {
        f"accelci / {n} (tag)" for n in ("cpu", "cuda", "npu")
    }
    assert not run.reported.outputs["baseline"]


def test_ready_for_review_runs_what_a_draft_left_out(github, repository):
    repo = repository(npu="when: {drafts: false}", suites=SLOW_IF_READY)
    assert "ready_for_review" in triggers()["pull_request"]["types"]
    assert planned("--draft") == {"cpu": ["ranks"], "cuda": ["ranks"]}

    draft = repo.run(events.push_to_pull(github, draft=True))
    assert (draft.targets, draft.verdict, draft.planned.outputs["draft"]) == (["cpu", "cuda"], 0, "true")
    assert "waits until the pull request is ready for review" in repo.comment
    repo.run(events.edit_title(github))
    assert github.latest_statuses(draft.event.head["sha"])["accelci gate"]["state"] == "pending"

    ready = repo.run(events.mark_ready(github))
    assert (ready.targets, ready.verdict, ready.planned.outputs["draft"]) == (["cuda", "npu"], 0, "false")
    assert github.latest_statuses(draft.event.head["sha"])["accelci gate"]["state"] == "success"


def test_the_plan_goes_by_the_present_state_and_by_what_the_workflow_can_name(github, repository):
    repo = repository(npu="when: {drafts: false}")
    event = events.push_to_pull(github, draft=True)

    by_hand = repo.start(event, ACCELCI_DRAFT_GATE="false")
    assert (len(by_hand.matrix), by_hand.planned.outputs["draft"]) == (3, "false")
    assert "This draft runs everything" in by_hand.planned.output

    events.mark_ready(github)
    assert len(repo.start(event).matrix) == 3


def test_a_draft_that_lacks_only_optional_work_keeps_the_gates_name(github, repository):
    repo = repository(npu="required: false, when: {drafts: false}")
    event = events.push_to_pull(github, draft=True)

    assert repo.start(event).planned.outputs["draft"] == "false"
    assert repo.start(event, "optional").targets == []


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        (f"schedule: '{NIGHTLY}'\nwhen: {{events: pull-request}}", f"`{NIGHTLY}` would run nothing"),
        ("failure-issue: true", "the config has none"),
        (f"schedule: '{NIGHTLY}'\nfailure-issue: true", ""),
    ],
)
def test_init_warns_of_scheduled_runs_that_would_never_find_a_failure(repository, more, warning):
    repository(more)

    output = accelci("init").output

    assert (warning in output, "schedule" in output) == (True, bool(warning))
