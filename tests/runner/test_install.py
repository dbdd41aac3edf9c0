"""Install and uninstall, below a temporary root and with a stand-in for systemctl."""

import shlex
import subprocess

import pytest
from click.testing import CliRunner
from support.runners.server import TOKEN
from support.tools import require

from accelci.cli import main
from accelci.runner import systemd


@pytest.fixture
def machine(lender, docker_engine, monkeypatch):
    lender.simulate("cuda", 4)
    lender.use(docker_engine)
    lender.root = lender.directory / "the root 100%"
    (lender.root / "run/systemd/system").mkdir(parents=True)
    lender.calls = lender.directory / "calls"
    systemctl = lender.host.directory / "bin" / "systemctl"
    systemctl.write_text(f'#!/bin/sh\necho "$@" >> {lender.calls}\n')
    systemctl.chmod(0o755)
    monkeypatch.setattr(systemd, "ROOT", lender.root)
    monkeypatch.setattr("accelci.runner.settings.STATE_ROOT", str(lender.directory / "none"))
    for name, value in (lender.env | {"CUDA_VISIBLE_DEVICES": "2,3", "GITHUB_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    return lender


def runner(*arguments, code=0):
    result = CliRunner().invoke(main, ["runner", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert TOKEN not in result.output
    return result.output


def files(machine):
    return {path for folder in (machine.root, machine.state) for path in folder.rglob("*") if path.is_file()}


def test_a_dry_run_shows_every_change_and_makes_none(machine):
    shown = runner("install", machine.url, *machine.options, "--dry-run")
    assert (files(machine), machine.calls.exists(), machine.state.exists()) == (set(), False, False)
    assert all(request.startswith("GET") for request in machine.github.requests)

    runner("install", machine.url, *machine.options)
    for path in files(machine):
        assert str(machine.state if machine.state in path.parents else path) in shown
    for call in machine.calls.read_text().splitlines():
        assert f"would run systemctl {call}\n" in shown

    before = files(machine)
    assert "would run systemctl disable --now" in runner("uninstall", "--dry-run")
    assert files(machine) == before


def test_the_installed_unit_serves_and_uninstall_leaves_nothing(machine):
    runner("install", machine.url, *machine.options, "--slots", "2")
    unit = machine.root / "etc/systemd/system/accelci-octo-lib.service"
    verified = subprocess.run([require("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert (machine.root / "etc/accelci/octo-lib/credential").stat().st_mode & 0o777 == 0o600
    assert "not running" in runner("status", code=3)

    # As systemd would: without the installing shell's variables, or its token file.
    [line] = [line for line in unit.read_text().splitlines() if line.startswith("ExecStart=")]
    machine.token.unlink()
    machine.launch(shlex.split(line.removeprefix("ExecStart=").replace("%%", "%")), env={"PATH": "/usr/bin"})
    machine.wait(lambda: machine.online() == [[2], [3]])
    machine.run_job("true")
    machine.wait(lambda: "1 job(s) done" in runner("status", "octo-lib"))
    machine.wait(lambda: len(machine.online()) == 2)
    machine.service.kill()
    machine.service.wait()

    runner("uninstall")
    assert (files(machine), machine.github.listed) == (set(), [])
    assert machine.calls.read_text().splitlines()[-2:] == [f"disable --now {unit.name}", "daemon-reload"]


def test_a_failed_check_installs_nothing(machine):
    machine.github.approval = "first_time_contributors"
    assert "is public" in runner("install", machine.url, *machine.options, code=2)
    assert (files(machine), machine.calls.exists()) == (set(), False)


@pytest.mark.parametrize("content", ["ghp_revoked", ""])
def test_uninstall_does_not_need_a_working_token(machine, content):
    runner("install", machine.url, *machine.options)
    (machine.root / "etc/accelci/octo-lib/credential").write_text(content)
    assert "skipped: " in runner("uninstall", "octo-lib")
    assert files(machine) == set()
