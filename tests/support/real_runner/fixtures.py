import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.github.act import ACTION, ROOT, copy_action
from support.real_runner.parser import Parser
from support.real_runner.program import OneJobRunners, copy_program
from support.real_runner.runs import WorkflowRun
from support.real_runner.service import ActionsService


@pytest.fixture(scope="session")
def workflow_parser():
    with contextlib.closing(Parser()) as parser:
        yield parser


@pytest.fixture(scope="session")
def runner_files(workflow_parser):
    """A folder that every user can read: the runner, the actions, and a tool cache with accelci in it."""
    with tempfile.TemporaryDirectory(prefix="runner-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        copy_program(folder / "program")
        shutil.copytree(ROOT / "tests/support/github/actions", folder / "actions")
        shutil.copytree(Path(__file__).with_name("checkout"), folder / "actions/checkout", dirs_exist_ok=True)
        # The runner may reach no package index, so install now, with a Python that every user can run.
        env = {"RUNNER_TOOL_CACHE": str(folder / "tools"), "PATH": f"{os.defpath}:{os.environ['PATH']}"}
        install = copy_action(folder / "accelci") / "action/install.sh"
        subprocess.run(["bash", install], env=os.environ | env, check=True)
        yield folder


class RealRunner:
    """Runs the workflows in a project's folder under GitHub's runner. Owns the loopback service."""

    def __init__(self, github, parser, files, project):
        self.github, self.files, self.project, self._parser = github, files, project, parser
        actions = {f"actions/{folder.name}": folder for folder in (files / "actions").iterdir()}
        self.service = ActionsService(actions | {ACTION.partition("@")[0]: files / "accelci"})
        env = project.env | {"RUNNER_TOOL_CACHE": str(files / "tools")}
        self.runners = OneJobRunners(self.service, files / "program", project.path.parent, env)

    def init(self):
        assert self.project.accelci("init", "--action", ACTION).code == 0

    def start(self, event, workflow="accelci", repository=None, **options):
        """Return a run in which no job has started. Its jobs check out `repository`, or else the project."""
        env = {
            "STAND_IN_ACTIONS": str(self.files / "actions"),
            "STAND_IN_CACHES": str(self.project.path.with_name("caches")),
            "STAND_IN_STORAGE": self.github.storage_url,
            "STAND_IN_REPOSITORY": str(repository or self.project.path),
        }
        path = self.project.path / f".github/workflows/{workflow}.yml"
        return WorkflowRun(self.github, self._parser, self.runners, event, path, env=env, **options)


@pytest.fixture
def real_runner(github, workflow_parser, runner_files, project):
    runner = RealRunner(github, workflow_parser, runner_files, project)
    with contextlib.closing(runner.service):
        yield runner
