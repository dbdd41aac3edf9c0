"""The config's `steps`, from the generated text to the verdict."""

import io
import json
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.github import events
from support.github.act import ACTION, ROOT
from support.github.flow import accelci
from support.tools import require

from accelci.config.steps import Step, Steps
from accelci.workflows.user_steps import conclusions, written

CONFIG = """
lint: {enabled: false}
steps:
  before:
    - uses: example/login@v1
      if: github.event_name != 'push'
      with: {python: 3.10, on: on, flag: true, octal: 0o17, none: null, city: Zürich 北京, text: "a: b #c"}
      continue-on-error: True
      timeout-minutes: 5
  after:
    - name: Publish ${{ matrix.target }}
      if: ${{ !cancelled() }}
      run: |
        cat <<EOF
          <% two %> << lines >>

        EOF
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
  cuda:
    runs-on: [self-hosted, cuda]
    devices: 1
    steps: {permissions: {id-token: write}, before: {id: own, run: echo cuda}}
  npu:
    runs-on: [self-hosted, npu]
    devices: 1
    required: false
    steps: {permissions: {packages: read}, after: {id: own, run: echo npu, if: failure()}}
suites:
  unit: {run: "true", nproc: 1}
"""


def jobs_of(*workflows):
    texts = (Path(f".github/workflows/{name}.yml").read_text() for name in workflows)
    return {name: job for text in texts for name, job in yaml.safe_load(text)["jobs"].items()}


@pytest.fixture
def generated(in_empty_folder):
    Path("accelci.yml").write_text(CONFIG)
    assert accelci("init", "--action", ACTION).exit_code == 0
    return jobs_of("accelci", "accelci-optional")


def test_values_reach_the_workflow_as_they_were_written(generated):
    steps = {step.get("id"): step for step in generated["test-cpu"]["steps"]}

    assert steps["accelci-before-1"] == {
        "id": "accelci-before-1",
        "if": "github.event_name != 'push'",
        "uses": "example/login@v1",
        "with": {"python": "3.10", "on": "on", "flag": "true", "octal": "0o17", "none": ""}
        | {"city": "Zürich 北京", "text": "a: b #c"},
        "continue-on-error": True,
        "timeout-minutes": 5,
    }
    assert steps["accelci-after-1"] == {"id": "accelci-after-1"} | yaml.safe_load(CONFIG)["steps"]["after"][0]
    subprocess.run([require("actionlint"), *Path(".github/workflows").iterdir()], check=True)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(st.sampled_from("\n\n \t\r#:-|'\"\\${}a1é\x85\u2028\ufeff😀"), min_size=1))
def test_any_text_survives(text):
    steps = written(Steps(after=[Step(run=text, env={text: text}), Step(run=text)]), "after")

    first, last = yaml.safe_load(f"job:\n    steps:\n{steps}      - run: ours\n")["job"]["steps"][:2]
    assert (first["run"], first["env"], last["run"]) == (text, {text: text}, text)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["$", "{{", "}}", "a", " ", "\n", "\r", "\u200b", "\u2028"])).map("".join))
def test_a_title_is_one_line_with_no_expression(text):
    (line,) = conclusions(Steps(after=[Step(name=text, run=text)]))

    title = line.partition("}} after ")[2]
    assert title.strip() and title.isprintable() and "${{" not in title


def test_a_targets_steps_and_permissions_reach_only_its_job(generated):
    extra = {name: job["permissions"].keys() - {"contents"} for name, job in generated.items()}
    own = {name: [s["run"] for s in job["steps"] if s.get("id") == "own"] for name, job in generated.items()}

    assert [extra[f"test-{name}"] for name in ("cpu", "cuda", "npu")] == [set(), {"id-token"}, {"packages"}]
    assert [name for name, scopes in extra.items() if "id-token" in scopes] == ["test-cuda"]
    assert {name: run for name, run in own.items() if run} == {
        "test-cuda": ["echo cuda"],
        "test-npu": ["echo npu"],
    }
    assert generated["gate"]["needs"] == ["plan", "test-cpu", "test-cuda"]


@pytest.mark.parametrize("old", ["echo cuda", "echo npu", "Zürich", "packages"])
def test_the_plan_notices_changed_steps(generated, old):
    assert "accelci init" not in accelci("plan").output

    Path("accelci.yml").write_text(CONFIG.replace(old, "issues"))

    assert "The workflows are older than accelci.yml" in accelci("plan").output


def test_the_reusable_workflow_holds_no_steps_and_says_so(generated):
    assert "cannot run `steps`" in accelci("init", "--reusable").output
    assert "example/login" not in (text := Path(".github/workflows/accelci-reusable.yml").read_text())
    assert "has-steps" not in text

    default = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]["has-steps"]["default"]
    done = accelci("plan", env={"ACCELCI_HAS_STEPS": default})
    assert (done.exit_code, "this workflow does not include them" in done.output) == (2, True)


TRACED = """
lint: {enabled: false}
setup: test "$REGION $CLOUD_TOKEN" = "north short-lived" && tool && echo "logged in with $CLOUD_TOKEN"
steps:
  before:
    - run: |
        mkdir "$RUNNER_TEMP/bin" && ln -s /bin/true "$RUNNER_TEMP/bin/tool"
        echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
        printf 'REGION=north\\nCLOUD_TOKEN=short-lived\\n' >> "$GITHUB_ENV"
  after:
    - run: echo "${{ matrix.target }} passed" >> TRACE
    - if: ${{ failure() }}
      run: echo "${{ matrix.target }} failed, tests ${{ steps.accelci.outcome }}" >> TRACE
targets:
  cpu:
    runs-on: ubuntu-latest
    devices: 1
    axes: {python: 3.10}
    steps:
      before: {id: own, run: 'echo "${{ matrix.backend }} has Python $STAND_IN_PYTHON" >> TRACE'}
      after: {run: exit 1, continue-on-error: true}
  early:
    backend: cpu
    runs-on: self-hosted
    devices: 1
    steps: {before: {id: own, name: Fetch the data, run: exit 1}}
  late:
    backend: cpu
    runs-on: self-hosted
    devices: 1
    steps:
      after: {name: Check the coverage, run: 'test ! -s "${{ steps.accelci.outputs.results }}/junit.xml"'}
  red:
    backend: cpu
    runs-on: self-hosted
    devices: 1
    env: {REGION: north, BROKEN: "yes"}
    steps: {after: {if: always(), run: exit 0}}
suites:
  unit: {run: 'tool && test "$REGION/$CLOUD_TOKEN$ACTIONS_ID_TOKEN_REQUEST_TOKEN$BROKEN" = north/', nproc: 1}
"""


def test_under_act_steps_run_on_their_targets_and_their_failures_are_named(github, consumer, tmp_path):
    trace = tmp_path / "trace"
    consumer.commit({"accelci.yml": TRACED.replace("TRACE", str(trace))})
    event = events.push_to_pull(github)

    finished = consumer.run(event, options=["--env", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=oidc"])

    assert sorted(trace.read_text().splitlines()) == [
        "cpu has Python 3.10",
        "cpu passed",
        "early failed, tests skipped",
        "late failed, tests success",
        "red failed, tests failure",
    ]
    failed = {job for job, result in finished.jobs.items() if result == "failure"}
    assert failed - {"cpu (python 3.10)"} == {"early", "late", "red", "accelci gate"}
    states = {name: status["state"] for name, status in github.latest_statuses(event.head["sha"]).items()}
    assert states == {"accelci / cpu": "success"} | {
        f"accelci / {t}": "failure" for t in ("early", "late", "red")
    }
    (comment,) = github.bot_comments()
    gate = "\n".join(line for line in finished.log.splitlines() if "gate" in line.partition("]")[0])
    for said in (
        "steps.before: Fetch the data",
        "steps.after: Check the coverage",
        "3 failures on early, late and red",
    ):
        assert said in comment
        assert said in gate
    archives = [ZipFile(io.BytesIO(data)) for data in github.run_artifacts(finished.run["id"]).values()]
    uploaded = str([archive.read(name) for archive in archives for name in archive.namelist()])
    assert "logged in with ***" in uploaded
    assert "short-lived" not in uploaded

    # An edited title keeps the commit's results, and must keep a step's failure with them.
    assert consumer.run(events.edit_title(github)).jobs["accelci gate"] == "failure"
    assert "steps.after: Check the coverage" in github.bot_comments()[0]


def test_under_act_a_workflow_written_by_hand_gates_and_comments(github, consumer):
    example = ROOT / "examples/own-workflow"
    workflow = (example / "tests.yml").read_text().replace("OWNER/accelci@COMMIT", ACTION)
    test = "import os\n\ndef test_data():\n    assert os.environ['DATA'].endswith({!r})\n"
    files = {".github/workflows/tests.yml": workflow, "accelci.yml": (example / "accelci.yml").read_text()}

    for ending, verdict, headline in (
        ("data", "success", "Passed on cpu"),
        ("x", "failure", "1 failure on cpu"),
    ):
        consumer.commit(files | {"tests/test_a.py": test.format(ending)}, init=None)
        finished = consumer.run(events.push_to_pull(github), "tests")

        assert finished.jobs == {"plan": "success", "cpu": verdict, "report": "success", "gate": verdict}
        (comment,) = github.bot_comments()
        assert headline in comment
        assert "accelci init" not in comment
    subprocess.run([require("actionlint")], cwd=consumer.directory, check=True)


def test_a_cancelled_step_leaves_no_green_result(in_empty_folder):
    Path("accelci.yml").write_text(CONFIG)
    job = json.dumps({"id": "cpu", "target": "cpu"})

    accelci("action", "finish", "--job", job, "--steps", "skipped after a\nsuccess before b", "--out", "out")
    assert not Path("out").exists()

    accelci("action", "finish", "--job", job, "--steps", "cancelled before Fetch", "--out", "out")
    done = accelci("report", "out", "--no-plan")
    assert (done.exit_code, "Did not finish on cpu" in done.output) == (1, True)


ON_THE_REAL_RUNNER = """
    lint: {enabled: false}
    setup: test "$CLOUD_TOKEN" = short-lived
    steps:
      before: {run: echo CLOUD_TOKEN=short-lived >> "$GITHUB_ENV"}
      after:
        - {name: Skipped, run: exit 1}
        - {name: Upload, if: "${{ failure() }}", run: exit 1}
    targets:
      cpu: {runs-on: ubuntu-latest, devices: 1}
    suites:
      green: {run: 'test -z "$CLOUD_TOKEN"', nproc: 1}
      red: {run: exit 1, nproc: 1}
"""


def test_under_githubs_runner_a_failed_step_joins_the_results_of_failed_tests(github, project, real_runner):
    project.write("accelci.yml", ON_THE_REAL_RUNNER)
    real_runner.init()

    run = real_runner.start(events.push_to_pull(github)).execute()

    assert run.results == {
        "plan": "success",
        "cpu": "failure",
        "report": "success",
        "accelci gate": "failure",
    }
    (comment,) = github.bot_comments()
    assert "2 failed, 1 passed" in comment
    assert "steps.after: Upload" in comment
    assert "Skipped" not in comment
