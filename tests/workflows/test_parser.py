"""GitHub's own parser reads every workflow that accelci writes or ships."""

import shutil

import pytest
from support.github.act import ACTION, ROOT
from support.github.flow import accelci

from accelci.worker.registry import STACKS

EXAMPLES = sorted(
    path.relative_to(ROOT) for path in ROOT.glob("examples/**/accelci*.yml") if ".github" not in path.parts
)
OUR_OWN = sorted(path.relative_to(ROOT) for path in ROOT.glob(".github/workflows/*.yml"))
EVERY_OPTION = """
branches: [main, "release/**"]
schedule: "0 3 * * *"
tags: "v*"
failure-issue: {labels: [ci, "needs: triage"], assignees: octocat}
retention-days: 3
when: {drafts: false}
steps:
  before: {uses: $/., timeout-minutes: 5}
  after: {run: upload, if: "${{ !cancelled() }}", continue-on-error: true}
secrets: HUB_TOKEN
control-runs-on: [self-hosted, small]
install: {index-url: "https://mirror.example/simple"}
targets:
  cpu: {runs-on: ubuntu-latest, devices: 2, shards: 2}
  cuda: {runs-on: cuda, devices: 2, schedule: "0 1 * * 0", steps: {permissions: {id-token: write}}}
  h100.sxm: {backend: cuda, runs-on: h100, devices: 8, required: false, secrets: LAB_KEY}
  npu: {runs-on: [self-hosted, npu], devices: 4, required: false, when: {labels: npu}}
suites:
  unit: {pytest: tests}
"""


def generate(folder, *options):
    """Return the workflows that `accelci init` writes there, with and without --reusable."""
    for more in (options, [option for option in options if "--backend" not in option] + ["--reusable"]):
        done = accelci("init", "--action", ACTION, *more)
        assert done.exit_code == 0, done.output
    workflows = sorted(folder.glob(".github/workflows/*.yml"))
    assert len(workflows) >= 4
    return workflows


def errors(parser, workflows):
    return [error for path in workflows for error in parser.workflow(path)["errors"]]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_it_accepts_the_workflows_of_each_example(workflow_parser, in_empty_folder, example):
    shutil.copy(ROOT / example, example.name)

    assert errors(workflow_parser, generate(in_empty_folder, f"--config={example.name}")) == []


def test_it_accepts_the_workflows_of_a_starter_config(workflow_parser, in_empty_folder):
    workflows = generate(in_empty_folder, *(f"--backend={name}" for name in STACKS))

    assert errors(workflow_parser, workflows) == []


def test_it_accepts_every_kind_of_job(workflow_parser, in_empty_folder):
    (in_empty_folder / "accelci.yml").write_text(EVERY_OPTION)
    workflows = generate(in_empty_folder)

    with_issue = [path.name for path in workflows if "\n  issue:\n" in path.read_text()]
    assert with_issue == ["accelci-optional.yml", "accelci-reusable.yml", "accelci.yml"]
    assert errors(workflow_parser, workflows) == []


def test_it_accepts_our_own_workflows_and_the_action(workflow_parser):
    assert EXAMPLES and {"accelci.yml", "accelci-reusable.yml"} <= {path.name for path in OUR_OWN}
    assert errors(workflow_parser, [ROOT / path for path in OUR_OWN]) == []
    assert workflow_parser.action(ROOT / "action.yml")["errors"] == []


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("timeout-minutes:", "timeout:", "Unexpected value 'timeout'"),
        ("toJSON(matrix)", "toYAML(matrix)", "Unrecognized function: 'toYAML'"),
        ("if: needs.plan.outputs.has-jobs", "if: matrix.has-jobs", "Unrecognized named-value: 'matrix'"),
        ("needs: plan", "needs: planning", "unknown job 'planning'"),
    ],
)
def test_it_rejects_a_broken_workflow(workflow_parser, tmp_path, right, wrong, message):
    broken = tmp_path / "accelci.yml"
    broken.write_text((ROOT / ".github/workflows/accelci.yml").read_text().replace(right, wrong))

    assert message in "\n".join(errors(workflow_parser, [broken]))


def test_it_rejects_a_broken_action(workflow_parser, tmp_path):
    broken = tmp_path / "action.yml"
    broken.write_text((ROOT / "action.yml").read_text().replace("inputs.token", "secrets.token"))

    assert "Unrecognized named-value: 'secrets'" in "\n".join(workflow_parser.action(broken)["errors"])


def test_it_accepts_the_workflows_that_examples_write_by_hand(workflow_parser):
    workflows = [path for path in ROOT.glob("examples/**/*.yml") if "\njobs:" in path.read_text()]

    assert workflows and errors(workflow_parser, workflows) == []


@pytest.mark.parametrize(("action", "code"), [("$/", 2), ("$//", 2), ("$/.", 0), ("./", 0)])
def test_init_refuses_the_empty_path_that_only_githubs_runner_rejects(in_empty_folder, action, code):
    assert accelci("init", "--action", action).exit_code == code
