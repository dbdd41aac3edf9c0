"""The service with GitHub's own runner, which gets the jobs of a generated workflow."""

import hashlib
import os
import shutil
import subprocess

import pytest
from support.github import events
from support.project import wait_until
from support.real_runner.program import JOB_SECONDS
from support.real_runner.service import tarball

CONFIG = """
    lint: {enabled: false}
    axes: {turn: [first, second]}
    targets:
      cpu: {runs-on: [self-hosted, cpu], devices: 4}
    suites:
      clean: {run: 'test "$(id -un)" = nobody && mkdir "$HOME/left" && test -n "$ACCELCI_LEASE"', nproc: 2}
"""


def test_the_service_gives_githubs_runner_two_jobs_in_a_row(github, project, real_runner, lender):
    service, tools = real_runner.service, real_runner.files / "tools"
    accelci = next(tools.glob("accelci/*/bin/accelci"))
    if os.geteuid() or subprocess.run([accelci, "--version"], user="nobody", cwd="/").returncode:
        pytest.skip("needs root, and a system Python with pip")
    project.write("accelci.yml", CONFIG)
    real_runner.init()
    repository = shutil.copytree(project.path, lender.directory / "repository")
    run = real_runner.start(events.push_to_pull(github), repository=repository).execute("plan")

    lender.github.archive = tarball(real_runner.files / "program", ".")
    lender.github.checksum = hashlib.sha256(lender.github.archive).hexdigest()
    lender.github.jit_config = lambda runner: service.register(runner, on_end=lender.github._drop)
    variables = service.proxy_variables | {
        "PATH": f"{os.defpath}:{accelci.parent}",
        "RUNNER_TOOL_CACHE": tools,
    }
    lender.serve("--user", "nobody", "--backend", "cpu", *(f"--env={k}={v}" for k, v in variables.items()))
    jobs = run.expand("test")
    for job in jobs:
        service.submit(job)
    wait_until(lambda: all(job.result for job in jobs) or lender.service.poll() is not None, JOB_SECONDS)
    lender.stop()

    print(*(job.log for job in jobs))
    assert [job.result for job in jobs] == ["success", "success"]
    assert jobs[0].runner["id"] != jobs[1].runner["id"]
    assert len([name for name in github.run_artifacts(run.run["id"]) if ".result." in name]) == 2
    assert list((lender.state / "runner-jobs").iterdir()) == []
