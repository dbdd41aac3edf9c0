"""The report's file, and its replay as a host."""

import json
import os
from pathlib import Path

import pytest
from support.doctor import simulate, thorough
from support.hosts import MODELS, SimulatedHost
from support.hosts.replayed import ReplayedHost, listings_of

from accelci import backends
from accelci.backends.model import Process
from accelci.doctor import report, tool_output
from accelci.doctor.outcome import CheckResult, Status

REPORTS = sorted(Path(__file__).with_name("reports").glob("*.json"))


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_kept_report_lists_its_devices_again(path, tmp_path):
    listings = listings_of(path)
    assert listings, "it has no tool's output"
    for listing in listings:
        expected = None if listing["error"] else listing["devices"]
        assert ReplayedHost(listing, tmp_path / listing["backend"]).devices() == expected


@pytest.mark.parametrize(
    ("backend", "model"),
    [*((backend, None) for backend in MODELS), ("cuda", "MIG"), ("rocm", "rocm-smi"), ("npu", "950")],
)
def test_a_scrubbed_report_replays_as_the_same_host(tmp_path, backend, model):
    host = SimulatedHost(backend, 4, tmp_path / "host", model=model)
    host.occupy(2, 0.25, pid=4321)
    env = {**os.environ, **host.env}
    variable = {"cuda": "CUDA", "rocm": "ROCR", "mlu": "MLU"}.get(backend)
    if variable:  # a mask by UUID must still name its devices
        env[f"{variable}_VISIBLE_DEVICES"] = f"{host.uuid(2)},{host.uuid(3)}"
    real = tool_output.record(backends.load(backend), env)
    path = tmp_path / "report.json"
    report.write_report(report.scrubbed(report.Report(backend=backend, listings=[real]), env), path)

    (listing,) = listings_of(path)
    replayed = ReplayedHost(listing, tmp_path / "replayed").devices()
    assert replayed == listing["devices"]
    assert len({device["key"] for device in replayed}) == (2 if variable else 4)
    for name in ("name", "bus_id", "memory_mib", "used_mib", "health", "pids"):
        assert [device[name] for device in replayed] == [getattr(device, name) for device in real.devices]
    text = path.read_text().lower()
    assert not [device.uuid for device in real.devices if device.uuid and device.uuid.lower() in text]
    assert "python" not in text, "the name of the other process"


@pytest.mark.parametrize("arguments", [(), ("--backend", "cuda")])
def test_it_is_written_when_discovery_fails(project, tmp_path, arguments):
    simulate(project, "cuda", 2).break_tool("exit")
    checks = thorough(project, "--report", "report.json", *arguments)
    assert (checks.code, checks.having("ok"), checks.having("failed")) == (3, [], ["devices"])
    (listing,) = listings_of(project.path / "report.json")
    assert "version mismatch" in listing["error"]
    replayed = ReplayedHost(listing, tmp_path / "replayed").accelci("devices")
    assert (replayed.returncode, "exited with 18: Failed to initialize" in replayed.stderr) == (3, True)


def test_messages_lose_the_names_of_people_hosts_and_their_processes(tmp_path):
    table = "| NPU Chip | Process id | Process name |\n| 0 0 | 77 | secret_job | 12 |\n"
    call = tool_output.Call(tool="npu-smi", arguments="info", code=1, output=table)
    check = CheckResult(
        name="devices",
        status=Status.FAILED,
        message=f"in use by pid 9 train.py; `npu-smi info` exited with 1: {' '.join(table.split())[:-9]}.",
        fix="0 held by pid 5 of uid 1001 (exec ./launch.sh) since 10:00:00; pull registry.corp.test/torch",
        detail='File "/data/kim/env/lib/site-packages/torch/x.py"\nbox7:12:12 NCCL INFO 10.1.2.3<0> as kim',
    )
    listing = tool_output.Listing(backend="npu", variables={}, calls=[call])
    env = {"USER": "kim", "HOME": "/data/kim", "HOSTNAME": "box7.corp.test"}
    whole = report.Report(backend="npu", checks=[check], listings=[listing])
    clean = report.scrubbed(whole, env, "registry.corp.test/torch", [Process(9, "train.py")])
    report.write_report(clean, tmp_path / "report.json")
    text = json.dumps(json.loads((tmp_path / "report.json").read_text()))
    private = ("train.py", "secret", "launch.sh", "corp", "kim", "/data", "box7", "10.1.2.3")
    assert [word for word in private if word in text] == []
    assert all(kept in text for kept in ("/site-packages/torch/x.py", "NCCL INFO", "exited with 1", "| 77 |"))
