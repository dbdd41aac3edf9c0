"""GitHub's runner program, from conda-forge's actions-runner. Its installation is only ever read."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support.project import wait_until
from support.tools import missing, require

from accelci.runner.sandbox import LAUNCH, RUNNER_VARIABLES

JOB_SECONDS = 240
_ids = itertools.count(1)


def copy_program(folder):
    """Lay the program out as in GitHub's archive, which conda-forge's package differs from."""
    if not (installed := os.environ.get("TEST_ACTIONS_RUNNER")):
        missing("TEST_ACTIONS_RUNNER does not name the folder of GitHub's runner")
    shutil.copytree(installed, folder, ignore=shutil.ignore_patterns("externals", "*.pdb"))
    (folder / "safe_sleep.sh").chmod(0o755)
    node = folder / "externals" / "node20" / "bin" / "node"
    node.parent.mkdir(parents=True)
    node.symlink_to(require("node"))
    return folder


class OneJobRunners:
    """Starts a fresh runner for each job, with the runner service's launch.sh."""

    def __init__(self, service, program, directory, env):
        self.service, self._program, self._directory = service, program, Path(directory)
        self.env = env | RUNNER_VARIABLES | service.proxy_variables

    @contextlib.contextmanager
    def running(self, job):
        """Run the block while a runner has the job, then wait for the job's end and the runner's."""
        number = next(_ids)
        folder = self._directory / f"runner-{number}"
        config = self.service.register({"id": number, "name": folder.name})
        self.service.submit(job)
        process = subprocess.Popen(
            [*LAUNCH, self._program, folder],
            stdin=subprocess.PIPE,
            env=os.environ | self.env,
            text=True,
            start_new_session=True,
        )
        try:
            print(config, file=process.stdin, flush=True)
            yield
            wait_until(lambda: process.poll() is not None or self.service.violations, JOB_SECONDS)
        finally:
            _stop(process)
            print("\n".join(line[:300] for line in job.log.splitlines()))
        assert job.result, f"The runner did not finish {job.name}. Its logs are in {folder}/_diag."
        shutil.rmtree(folder)


def _stop(launch):
    """End launch.sh, and the child in which it waits for the end of its input."""
    if launch.poll() is None:
        launch.stdin.close()
        launch.wait()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(launch.pid, signal.SIGKILL)
    launch.stdin.close()
