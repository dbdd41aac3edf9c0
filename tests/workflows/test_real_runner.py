"""The generated workflows and the real action, run by GitHub's own runner against loopback services."""

import io
import json
import shutil
import zipfile

import msgspec
from support.github import events
from support.github.act import ACTION, ROOT
from support.project import wait_until
from support.real_runner.program import JOB_SECONDS

from accelci.results import JobResult

NO_LINT = {"lint": {"enabled": False}}


def uploaded_result(github, run, job):
    archive = zipfile.ZipFile(io.BytesIO(github.run_artifacts(run.run["id"])[f"accelci.result.{job}.1"]))
    return msgspec.json.decode(archive.read("results.json"), type=JobResult)


def outcomes(result):
    return {case.name.rpartition("::")[2]: case.outcome.value for case in result.cases}


TWO_TARGETS = """
    lint: {enabled: false}
    targets:
      cpu: {runs-on: ubuntu-latest, devices: 2}
      lab:
        backend: cpu
        runs-on: [self-hosted, lab]
        devices: 2
        env: {BAD_RANK: "1"}
        setup: test "$FROM_A_STEP" = exported
        steps:
          before: [{run: 'echo FROM_A_STEP=exported >>"$GITHUB_ENV"'}]
          after: [{run: 'wc -l "${{ steps.accelci.outputs.results }}/junit.xml" && echo found', if: always()}]
    suites:
      ranks: {pytest: test_it.py}
"""
ALL_REDUCE = """
    @pytest.mark.nproc(2)
    def test_all_reduce(rank):
        Path(os.environ["SEEN"], f"{os.getpid()}.env").write_text(repr(dict(os.environ)))
        total = torch.tensor([rank + 1.0])
        dist.all_reduce(total)
        assert total.item() == 3
        assert str(rank) != os.environ.get("BAD_RANK"), "a wrong sum\\n::error::forged\\n##[error]forged"
"""


def test_one_bad_rank_fails_its_job_and_the_gate_and_reaches_the_comment(
    github, project, real_runner, tmp_path
):
    project.write("accelci.yml", TWO_TARGETS)
    project.tests(ALL_REDUCE)
    real_runner.init()
    (seen := tmp_path / "seen").mkdir()
    real_runner.runners.env["SEEN"] = str(seen)
    event = events.push_to_pull(github)

    run = real_runner.start(event).execute()

    passing = dict.fromkeys(["plan", "cpu", "report"], "success")
    assert run.results == passing | dict.fromkeys(["lab", "accelci gate"], "failure")
    (attempt,) = uploaded_result(github, run, "cpu").cases[0].attempts
    assert (attempt.outcome.value, attempt.world_size) == ("passed", 2)
    (comment,) = github.bot_comments()
    assert "❌ accelci: 1 failure on lab" in comment and "lab, rank 1 of 2" in comment
    states = {name: status["state"] for name, status in github.latest_statuses(event.head["sha"]).items()}
    assert states == {"accelci / cpu": "success", "accelci / lab": "failure"}
    assert "found" in run.jobs["lab"].log.splitlines() and "FROM_A_STEP" not in run.jobs["cpu"].log
    report = run.jobs["report"]
    assert "1 failure on lab" in report.summary
    line = project.line_of("test_it.py", "BAD_RANK")
    assert ("test_it.py", line) in [(note.get("path"), note.get("startLine")) for note in report.annotations]
    assert "forged" not in [note["message"] for job in run.jobs.values() for note in job.annotations]

    environments = [file.read_text() for file in seen.iterdir()]
    assert len(environments) == 4 and all("'RUNNER_NAME'" in text for text in environments)
    tokens = [job.message["variables"]["github_token"]["value"] for job in run.jobs.values()]
    tokens += [real_runner.service.job_token, real_runner.service.runner_token]
    for secret in (*tokens, "'ACTIONS_", "'GITHUB_ENV'", "'GITHUB_OUTPUT'", "'GITHUB_PATH'"):
        assert not any(secret in text for text in environments), secret


SLEEPS = """
    @pytest.mark.nproc(2)
    def test_quick():
        pass

    @pytest.mark.nproc(2)
    def test_slow(rank):
        # Without this variable, the runner's own clean-up would not find the child.
        env = {name: value for name, value in os.environ.items() if name != "RUNNER_TRACKING_ID"}
        subprocess.Popen(["sleep", "600"], env=env, start_new_session=True)
        Path(os.environ["SEEN"], str(rank)).touch()
        time.sleep(600)
"""


def test_a_cancel_ends_every_process_frees_the_devices_and_uploads_what_ran(
    github, project, real_runner, tmp_path
):
    def held():
        return [
            device["id"]
            for device in json.loads(project.accelci("devices", "--json").output)
            if device["held_by"]
        ]

    project.simulate("cuda", 2)
    project.configure(top=NO_LINT, ranks={"pytest": "test_it.py"})
    project.tests(SLEEPS)
    real_runner.init()
    (seen := tmp_path / "seen").mkdir()
    real_runner.runners.env |= project.env | {"SEEN": str(seen)}
    run = real_runner.start(events.push_to_pull(github)).execute("plan")

    (job,) = run.expand("test")
    with real_runner.runners.running(job):
        wait_until(lambda: len(list(seen.iterdir())) == 2 or job.result, JOB_SECONDS)
        assert len(held()) == 2
        run.is_cancelled = True
        real_runner.service.cancel(job)
    run.conclude("test", [job])

    assert job.result == "cancelled"
    wait_until(lambda: not project.survivors(), 10)
    assert held() == []
    assert outcomes(uploaded_result(github, run, "cuda")) == {
        "test_quick": "passed",
        "test_slow": "cancelled",
    }
    gate = run.execute("gate").jobs["accelci gate"]
    assert gate.result == "failure" and "Did not finish on cuda" in gate.log


def test_the_gate_and_the_report_take_256_jobs_of_30_suites(github, project, real_runner, tmp_path):
    names = [f"{number:02}-{'a-suite-with-a-long-name' * 3}"[:60] for number in range(30)]
    suites = {name: {"run": "true", "nproc": 1} for name in names}
    # With a suite left out, each job has to be told its own.
    suites["labelled"] = {"run": "false", "nproc": 1, "when": {"labels": "more"}}
    # An axis is the user's text. It passes through the scripts of run, report and gate.
    text = f"'\"$(touch {tmp_path}/ran)`touch {tmp_path}/ran`"
    # The long values bring the matrix near GitHub's limit.
    axes = {
        "a": [f"{number:0600}" for number in range(16)],
        "b": [text, *(f"b{number}" for number in range(15))],
    }
    project.configure(devices=1, top=NO_LINT | {"axes": axes}, **suites)
    real_runner.init()
    event = events.push_to_pull(github)
    run = real_runner.start(event).execute("plan")

    first, *others = run.expand("test")
    with real_runner.runners.running(first):
        pass
    entries = json.loads(run.needs["plan"]["outputs"]["matrix"])["include"]
    real = uploaded_result(github, run, entries[0]["id"])
    for entry in entries[1:]:
        result = msgspec.structs.replace(real, job=entry["id"], axes=entry["axes"])
        files = {"results.json": msgspec.json.encode(result)}
        github.upload(run.run["id"], f"accelci.result.{entry['id']}.1", files)
    run.conclude("test", [first])
    run.execute()

    assert len(others) == 255 and real.suites == names and real.axes["b"] == text
    assert len(json.dumps(run.needs)) > 3 * 128 * 1024  # Linux allows 128 KiB in one variable or argument
    assert set(run.results.values()) == {"success"} and len(run.results) == 4
    (comment,) = github.bot_comments()
    assert "7,680 passed" in comment
    assert not (tmp_path / "ran").exists()


def test_our_reusable_workflow_finds_the_action_beside_it(github, project, real_runner):
    project.configure(quick={"run": "true", "nproc": 1})
    shutil.copytree(ROOT / ".github/workflows", project.path / ".github/workflows")
    inputs = {"config": "accelci.yml", "scope": "required"}

    run = real_runner.start(events.push(github), "accelci-reusable", inputs=inputs, own_repository=ACTION)

    assert run.execute("plan").results == {"plan": "success"}
    assert [job.name for job in run.expand("test")] == ["cpu"]
