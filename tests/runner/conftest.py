import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.hosts import SimulatedHost
from support.project import wait_until
from support.runners.server import TOKEN, RunnerGitHub

ACCELCI = [sys.executable, "-m", "accelci"]


class Lender:
    """A host, and the `accelci runner` commands that its owner types. The only GitHub is on loopback."""

    def __init__(self, directory, github):
        self.directory, self.github = directory, github
        self.url = f"{github.url}/octo/lib"
        self.state, self.token, self._log = directory / "state", directory / "token", directory / "log"
        self.token.touch(0o600)
        self.token.write_text(f"{TOKEN}\n")
        self._log.touch()
        self.env = {"DOCKER_HOST": f"unix://{directory}/no-engine.sock"}
        self.options = ["--token-file", self.token, "--state-dir", self.state, "--check-seconds", "0.3"]
        self._enter = None
        self._started = []

    def simulate(self, backend, count, **options):
        self.host = SimulatedHost(backend, count, self.directory / "host", **options)
        self.env |= self.host.env
        self.options += ["--env", f"SIMULATED_SITE={self.host.env['PYTHONPATH']}"]
        return self.host

    def use(self, engine):
        self.env |= engine.env
        self._enter = engine.enter
        shared = self.directory / "shared"
        self.options += ["--image", engine.image]
        if self.host.backend == "cuda":  # as NVIDIA's toolkit would
            self.options += ["--mount", f"{self.host.directory}/bin/nvidia-smi:/usr/local/bin/nvidia-smi"]
        for mount in (*engine.mounts, *self.host.mounts, f"{shared}:{shared}"):
            self.options += ["--mount", mount]

    def _start(self, command, env, **options):
        options |= {
            "cwd": self.directory,
            "preexec_fn": self._enter,
            "stderr": subprocess.STDOUT,
            "text": True,
        }
        self._started.append(
            subprocess.Popen(list(map(str, command)), env=env or os.environ | self.env, **options)
        )
        return self._started[-1]

    def start(self, *arguments):
        return self._start([*ACCELCI, *arguments], None, stdout=subprocess.PIPE)

    def held(self):
        return [d["id"] for d in json.loads(self.accelci("devices", "--json")[1]) if d["held_by"]]

    def accelci(self, *arguments):
        process = self.start(*arguments)
        output = process.communicate(timeout=60)[0]
        assert "Traceback" not in output, output
        return process.returncode, output

    def refusal(self, *more):
        """The exit code and the one line of error of a service that does not start."""
        code, output = self.accelci("runner", "serve", self.url, *self.options, *more)
        assert output.partition("error: ")[2].count("\n") == 1, output
        assert not self.github.registered_at
        return code, output.partition("error: ")[2]

    def serve(self, *more):
        self.launch([*ACCELCI, "runner", "serve", self.url, *self.options, *more])

    def launch(self, command, env=None):
        with self._log.open("a") as log:
            self.service = self._start(command, env, stdout=log)

    def wait(self, condition):
        def met():
            assert self.service.poll() is None, "the service has ended"
            return condition()

        return wait_until(met)

    def online(self):
        return sorted(self.github.online.copy().values())

    def run_job(self, command):
        job = self.github.submit(command)
        self.wait(lambda: job.code is not None)
        assert job.code == 0, job.output
        return job

    def stop(self):
        self.service.terminate()
        assert self.service.wait(60) == 0
        assert self.github.listed == []

    def slots(self):
        output = self.accelci("runner", "status", "--state-dir", self.state, "--json")[1]
        return json.loads(output)["state"]["slots"]

    @property
    def log(self):
        return self._log.read_text()

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        print(self.log)
        assert "Traceback" not in self.log and TOKEN not in self.log


@pytest.fixture
def lender(monkeypatch):
    # Not under pytest's folder: other users must get in, and a socket's path has to be short.
    directory = Path(tempfile.mkdtemp(prefix="lender-", dir="/tmp"))
    (directory / "shared").mkdir()
    for folder, mode in ((directory, 0o755), (directory / "shared", 0o777)):
        folder.chmod(mode)
    monkeypatch.setenv("ACCELCI_LOCK_DIR", str(directory / "leases"))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, directory)
        github = cleanup.enter_context(RunnerGitHub(directory / "shared" / "broker"))
        yield cleanup.enter_context(contextlib.closing(Lender(directory, github)))


@pytest.fixture
def mlu_host(lender, docker_engine):
    """Makes a host with that many MLUs, whose jobs run in containers. No container may be left."""

    def make(count):
        lender.simulate("mlu", count)
        lender.use(docker_engine)
        return lender

    yield make
    lender.close()
    wait_until(lambda: not docker_engine.containers())
