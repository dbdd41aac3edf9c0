"""`doctor --thorough` on sound hosts, and how it shares the host."""

import json
import signal
import sys

import pytest
import yaml
from support.doctor import Checks, simulate, thorough
from support.project import wait_until

from accelci.doctor.checks import CHECKS


def test_it_passes_on_cpu_and_skips_what_needs_hardware(project):
    checks = thorough(project, "--backend", "cpu")
    assert (checks.code, list(checks.status)) == (0, list(CHECKS))
    assert checks.having("skipped") == ["order", "masks", "container"]
    assert "on 1, 2, 3 device(s)" in checks.said["collectives"]
    assert "9 ok, 0 failed, 3 skipped." in checks.output


def test_it_passes_on_an_emulated_host_and_says_that_it_is_one(project):
    checks = thorough(project, "--backend", "npu", "--emulate", "--report", "report.json")
    assert (checks.code, checks.having("skipped")) == (0, ["order", "container"])
    assert checks.output.count(" (emulated): ") == len(CHECKS)
    assert "only their number was checked" in checks.said["masks"]
    assert json.loads((project.path / "report.json").read_text())["emulated"] is True


def test_it_passes_on_a_simulated_host_that_lingers_and_frees_late(project):
    simulate(project, "cuda", 3).misbehave(frees_late=1, lingers=1)
    checks = thorough(project, "--report", "report.json")
    assert (checks.code, checks.having("skipped")) == (0, ["container"])
    assert "by UUID" in checks.said["order"]
    assert "surfaces after its launch" in checks.said["device-error"]
    assert "the memory and the lease come back" in checks.said["kill"]
    text = (project.path / "report.json").read_text()
    report = json.loads(text)
    assert {check["name"]: check["status"] for check in report["checks"]} == checks.status
    assert report["versions"].keys() >= {"accelci", "python", "torch", "cuda", "kernel"}
    assert "5c71e2" not in text, "a part of each simulated UUID"


@pytest.mark.parametrize(
    ("backend", "model", "evidence"),
    [
        ("rocm", None, "by UUID"),
        ("xpu", None, "by UUID"),
        ("xpu", "two-tile", "as far as the card"),
        ("npu", "A3", "by the memory"),
        ("mlu", None, "by the memory"),
    ],
)
def test_each_vendors_devices_are_told_apart(project, backend, model, evidence):
    simulate(project, backend, 4 if model == "two-tile" else 2, model=model)
    checks = thorough(project, "--check", "order")
    assert (checks.code, list(checks.status)) == (0, ["devices", "torch", "preflight", "order"])
    assert evidence in checks.said["order"]


def test_the_variables_beside_intels_mask_do_not_make_ranks_start_cold(project):
    simulate(project, "xpu", 1)
    checks = thorough(project, "--check", "start-modes")
    assert (checks.code, "shared, masked, cold" in checks.said["start-modes"]) == (0, True)


def test_it_waits_for_a_lease_and_leaves_nothing_after_ctrl_c(project, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    project.env["TMPDIR"] = str(temporary)
    simulate(project, "cuda", 2, "barriers bypass torch")
    hold = "touch held; until [ -e free ]; do sleep 0.05; done"
    holder = project.start("exec", "-n", "1", "sh", "-c", hold)
    wait_until((project.path / "held").exists)
    doctor = project.start("doctor", "--check", "deadlock", "--check", "kill", "--report", "report.json")
    assert "Waiting for 2 device(s): 0 held by" in doctor.stdout.readline()
    (project.path / "free").touch()
    assert project.finish(holder).code == 0
    wait_until(lambda: len(list(temporary.glob("accelci-*/tmp*/stuck.?"))) == 2)
    assert project.accelci("exec", "-n", "1", "--lease-timeout", "0", "true").code == 3
    doctor.send_signal(signal.SIGINT)
    checks = Checks(project.finish(doctor))
    assert (checks.code, checks.having("skipped")) == (130, ["deadlock", "kill"]), checks
    assert (project.survivors(), list(temporary.glob("accelci-*"))) == ([], [])
    assert project.accelci("exec", "-n", "2", "--lease-timeout", "0", "true").code == 0
    assert "interrupted" in (project.path / "report.json").read_text()


def test_an_interpreter_without_torch_fails_once(project, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    checks = thorough(project, "--backend", "cpu", "--python", python)
    assert (checks.code, checks.having("ok"), checks.having("failed")) == (3, ["devices"], ["torch"])
    assert f"{python} has no torch. Install" in checks.said["torch"]


def test_setup_runs_once_and_the_checks_get_what_it_exports(project):
    host = simulate(project, "cuda", 1)
    setup = f"echo once >> setups; export PYTHONPATH={project.env.pop('PYTHONPATH')}"
    project.configure(1, {"setup": setup}, any={"run": "true", "nproc": 1})
    checks = thorough(
        project, "--setup", "--target", host.backend, "--check", "deadlock", "--check", "stacks"
    )
    assert (checks.code, checks.having("skipped")) == (0, ["deadlock"])
    assert (project.path / "setups").read_text() == "once\n"


def test_a_report_that_cannot_be_written_is_refused_at_once(project):
    run = project.accelci("doctor", "--report", "missing/report.json")
    assert (run.code, "Cannot write into the folder missing" in run.output) == (2, True)


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_container_gets_the_last_devices_and_is_checked(project, docker_engine, is_broken):
    host = simulate(project, "rocm", 4, "reversed order in a container" if is_broken else None)
    project.env |= docker_engine.env
    target = {"runs-on": "any", "devices": 3, "image": docker_engine.image}
    target["mounts"] = docker_engine.mounts + host.mounts
    target["env"] = {"PYTHONPATH": host.env["PYTHONPATH"]}
    project.write(
        "accelci.yml", yaml.safe_dump({"targets": {"rocm": target}, "suites": {"any": {"pytest": ""}}})
    )
    checks = thorough(project, "--target", "rocm", "--check", "container", preexec_fn=docker_engine.enter)
    assert (checks.code, checks.having("failed")) == ((3, ["container"]) if is_broken else (0, []))
    expected = (
        "should be device 2, but by UUID or bus id it is device 3" if is_broken else "right ones by UUID"
    )
    assert expected in checks.said["container"]
    assert docker_engine.containers() == []
