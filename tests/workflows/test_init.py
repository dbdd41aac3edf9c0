import json
import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from support.github.act import ROOT
from support.github.flow import accelci
from support.tools import git, require

from accelci.workflows.reference import NO_ACTION

pytestmark = pytest.mark.usefixtures("in_empty_folder")

WORKFLOWS = Path(".github/workflows")
PINNED = f"example/accelci@{'ab12' * 10}"
EVERYTHING = """
branches: ["release/**", "on"]
schedule: "0 3 * * *"
tags: "v*"
when: {drafts: false}
failure-issue: {labels: [ci, "needs: triage"], assignees: octocat}
retention-days: 3
secrets: HF_TOKEN
control-runs-on: [self-hosted, linux]
install: {index-url: "https://mirror.example/simple"}
targets:
  cpu: {runs-on: ubuntu-latest, devices: 2, secrets: "NO"}
  npu: {runs-on: [self-hosted, npu], devices: 8, when: {labels: npu}}
  mlu: {runs-on: [self-hosted, mlu], devices: 2, required: false}
  910b.1+ü: {backend: npu, runs-on: x, devices: 2, required: false}
suites:
  ranks: {pytest: tests}
"""


def files():
    return sorted(path.name for path in WORKFLOWS.iterdir())


def test_five_backends_take_few_lines_and_the_config_loads():
    backends = [word for name in ("cuda", "rocm", "xpu", "npu", "mlu") for word in ("--backend", name)]

    assert accelci("init", *backends).exit_code == 0
    assert len(Path("accelci.yml").read_text().splitlines()) <= 25
    assert "8 of 8 jobs will run" in accelci("plan").output
    assert files() == ["accelci-command.yml", "accelci-comment.yml", "accelci.yml"]


@pytest.mark.parametrize("action", [PINNED, NO_ACTION])
def test_the_workflows_pass_actionlint_and_zizmor(action):
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path("ci").mkdir()
    Path("ci/every thing.yml").write_text(EVERYTHING)
    for config in ("accelci.yml", "ci/every thing.yml"):
        for more in ([], ["--reusable"]):
            assert accelci("init", "-c", config, "--action", action, *more).exit_code == 0

    assert len(files()) == 9
    subprocess.run([require("actionlint")], check=True)
    subprocess.run([require("zizmor"), "--offline", "--quiet", "--strict-collection", "."], check=True)


def test_only_workflows_that_never_see_the_change_may_write():
    Path("accelci.yml").write_text(EVERYTHING)
    accelci("init", "--action", PINNED)

    for path in WORKFLOWS.iterdir():
        workflow = yaml.safe_load(path.read_text())
        assert workflow["permissions"] == {}
        assert "pull_request_target" not in workflow[True]
        for job in workflow["jobs"].values():
            writes = "write" in job.get("permissions", {}).values()
            assert not writes or [step["uses"] for step in job["steps"]] == [PINNED]


def test_running_it_again_follows_the_config_and_keeps_the_action():
    Path("accelci.yml").write_text(EVERYTHING)
    accelci("init", "--action", PINNED)
    assert "up to date" in accelci("init").output

    Path("accelci.yml").write_text(EVERYTHING.replace("required: false", "required: true"))
    assert accelci("init", "--check").exit_code == 1
    assert "accelci-optional.yml" in files()
    assert "Removed .github/workflows/accelci-optional.yml" in accelci("init").output
    assert accelci("init", "--check").exit_code == 0
    assert PINNED in (WORKFLOWS / "accelci.yml").read_text()


def test_someone_elses_workflow_is_not_replaced_unasked():
    WORKFLOWS.mkdir(parents=True)
    for name in ("accelci.yml", "accelci-optional.yml"):
        (WORKFLOWS / name).write_text("mine")

    assert accelci("init").exit_code == 2
    assert (WORKFLOWS / "accelci.yml").read_text() == "mine"
    assert accelci("init", "--force").exit_code == 0
    assert (WORKFLOWS / "accelci-optional.yml").read_text() == "mine"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--action", "a/b"],
        ["--action", "a/b@v1\nrun: x"],
        ["-c", "../accelci.yml"],
        ["-c", "accelci-optional.yml"],
    ],
)
def test_what_would_break_a_workflow_is_refused(arguments):
    assert accelci("init", *arguments).exit_code == 2
    assert not list(Path().iterdir())


@pytest.mark.parametrize("more", [[], ["--reusable"]])
def test_our_own_workflows_are_fresh(monkeypatch, more):
    monkeypatch.chdir(ROOT)

    done = accelci("init", "--check", *more)

    assert done.exit_code == 0, done.output


def actions_used():
    found = (re.findall(r"id: accelci\n +uses: (\S+)", path.read_text()) for path in WORKFLOWS.iterdir())
    return {action for actions in found for action in actions}


@pytest.fixture
def installed_from(tmp_path_factory, monkeypatch):
    """Leaves the record that pip would."""
    record = tmp_path_factory.mktemp("site")
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(record)])
    return lambda **origin: (record / "direct_url.json").write_text(json.dumps(origin))


def test_with_no_known_copy_the_workflows_name_one_that_nobody_can_publish(installed_from):
    for _ in range(2):
        done = accelci("init")
        assert (done.exit_code, "accelci init --action" in done.output) == (0, True)
    (action,) = actions_used()
    assert "." in action.partition("/")[0]
    assert "It cannot start until" in (WORKFLOWS / "accelci.yml").read_text()

    accelci("init", "--action", PINNED)
    accelci("init", "-c", "second.yml")
    assert actions_used() == {PINNED}
    assert "It cannot start" not in (WORKFLOWS / "accelci.yml").read_text()


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://github.com/example/accelci.git", PINNED),
        ("ssh://git@github.com/example/accelci", PINNED),
        ("https://mirror.example/github.com/example/accelci", NO_ACTION),
    ],
)
def test_the_action_is_the_commit_that_was_installed(installed_from, url, action):
    installed_from(url=url, vcs_info={"commit_id": PINNED.partition("@")[2]})

    accelci("init")

    assert actions_used() == {action}


def test_a_clone_gives_the_action_once_its_commit_is_on_github(installed_from, tmp_path_factory):
    clone = tmp_path_factory.mktemp("my clone")
    git("init", cwd=clone)
    git("remote", "add", "origin", "git@github.com:example/accelci.git", cwd=clone)
    git("commit", "--allow-empty", "-m", "first", cwd=clone)
    installed_from(url=clone.as_uri(), dir_info={})
    accelci("init")
    assert actions_used() == {NO_ACTION}

    git("update-ref", "refs/remotes/origin/main", "HEAD", cwd=clone)
    accelci("init")

    assert actions_used() == {f"example/accelci@{git('rev-parse', 'HEAD', cwd=clone)}"}
