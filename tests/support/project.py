"""A user's repository in a temporary folder, and the real `accelci` command run in it."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import yaml
from support.hosts import SimulatedHost

from accelci.results import JobResult
from accelci.results_file import read_results

# Every process that a project starts inherits this, so that a survivor can be found.
TAG = "TEST_PROJECT_TAG"
# No sample uses these, and every pytest process would load them.
_WITHOUT_UNUSED_PLUGINS = "-p no:hypothesispytest -p no:anyio"
TEST_HEADER = """\
import os, signal, subprocess, sys, time
from pathlib import Path
import pytest, torch
import torch.distributed as dist
"""
SCRIPT_HEADER = TEST_HEADER.replace("pytest, ", "") + "rank = int(os.environ['RANK'])\n"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def junit_outcomes(path):
    return {
        case.get("name"): next((c.tag for c in case if c.tag in ("failure", "error", "skipped")), "passed")
        for case in ElementTree.parse(path).iter("testcase")
    }


def tagged_processes(tag):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(TAG) == tag:
                found.append(process)
    return found


@dataclass
class Run:
    code: int
    output: str
    result: JobResult | None

    def __repr__(self):
        return f"exit {self.code}\n{self.output}"

    @property
    def outcomes(self):
        return {case.name.rpartition(".py::")[2]: case.outcome.value for case in self.result.cases}

    def case(self, name):
        (case,) = [case for case in self.result.cases if case.name.rpartition(".py::")[2] == name]
        return case


class Project:
    def __init__(self, path):
        self.path = path
        self.path.mkdir()
        self.out = path / "accelci-results"
        self.tag = uuid.uuid4().hex
        self.env = {TAG: self.tag, "PYTEST_ADDOPTS": _WITHOUT_UNUSED_PLUGINS}
        self.backend = "cpu"
        self._programs = {}  # by module, the arguments for Python that replace `-m MODULE`

    def write(self, name, text, header=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(text))
        return path

    def tests(self, text, name="test_it.py"):
        return self.write(name, text, TEST_HEADER)

    def script(self, text, name="script.py"):
        return self.write(name, text, SCRIPT_HEADER)

    def line_of(self, name, text):
        lines = (self.path / name).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def simulate(self, backend, count, **options):
        host = SimulatedHost(backend, count, self.path.with_name(f"host-{backend}"), **options)
        self.backend = backend
        self.env |= host.env
        return host

    def configure(self, devices=2, top=None, **suites):
        targets = {self.backend: {"runs-on": "any", "devices": devices}}
        self.write(
            "accelci.yml",
            yaml.safe_dump({"targets": targets, "suites": suites, **(top or {})}, sort_keys=False),
        )

    def idle(self, seconds):
        """Return a time limit that no start-up can use up: accelci's clock now counts only idle time.

        It is for a sample that must get to where it sleeps before it times out.
        """
        self._programs["accelci"] = [Path(__file__).with_name("idle_clock.py")]
        return seconds

    def command(self, module, *args):
        return [sys.executable, *self._programs.get(module, ["-m", module]), *map(str, args)]

    def start(self, *args, module="accelci", env=None, **options):
        return subprocess.Popen(
            self.command(module, *args),
            cwd=self.path,
            env=os.environ | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **options,
        )

    def finish(self, process, out=None):
        output, _ = process.communicate(timeout=200)
        results = (out or self.out) / "results.json"
        return Run(process.returncode, output, read_results(results) if results.exists() else None)

    def accelci(self, *args, env=None):
        run = self.finish(self.start(*args, env=env))
        print(run)
        assert 'Traceback (most recent call last):\n  File "<frozen runpy>' not in run.output
        return run

    def run(self, *args, env=None):
        run = self.accelci("run", "--target", self.backend, *args, env=env)
        assert self.survivors() == []
        return run

    def pytest(self, *args):
        run = self.finish(self.start(*args, module="pytest"))
        print(run)
        assert self.survivors() == []
        return run

    def survivors(self):
        return tagged_processes(self.tag)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    for process in project.survivors():
        with contextlib.suppress(psutil.Error):
            process.kill()
