"""A MIG slice is leased only alone."""

import subprocess
import sys

import pytest

from accelci import backends
from accelci.host.devices import Host
from accelci.host.placement import place
from accelci.runner import layout


def host_of(env):
    return Host(backends.load("cuda"), env, 0, lambda fault: None)


def run_exec(env, count):
    script = "echo $CUDA_VISIBLE_DEVICES"
    argv = [sys.executable, "-m", "accelci", "exec", "-n", str(count), "--", "/bin/sh", "-c", script]
    return subprocess.run(argv, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("inherited", [(), (1, 2), (0, 5)])
def test_slices_never_go_together(inherited, simulate):
    machine, env = simulate("cuda", 8, model="MIG")
    if inherited:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(machine.uuid, inherited))
    host = host_of(env)
    assert (host.widest(8), place(host.devices, 2, host.pairing)) == (1, None)
    assert "MIG slice works only alone" in host.pairing.why_alone(host.devices)


def test_whole_gpus_beside_slices_still_go_together(simulate):
    machine, env = simulate("cuda", 5, model="some MIG")
    assert host_of(env).widest(5) == 2
    assert run_exec(env, 2).stdout.strip() == f"{machine.uuid(3)},{machine.uuid(4)}"


def test_exec_says_why_it_cannot_give_two_slices(simulate):
    machine, env = simulate("cuda", 4, model="MIG")
    refused = run_exec(env, 2)
    assert refused.returncode == 3
    assert "2 devices are needed, but a MIG slice works only alone" in refused.stderr
    assert run_exec(env, 1).stdout.strip() == machine.uuid(0)


def test_compute_instances_of_one_gpu_instance_are_separate_devices(simulate):
    machine, env = simulate("cuda", 3, model="some MIG")
    first, second, _ = host_of(env).devices
    assert first.name == second.name == "NVIDIA H100 MIG 1c.2g.20gb"
    assert (first.id, second.id) == (machine.uuid(0), machine.uuid(1))
    assert first.key != second.key


def test_a_runner_slot_may_hold_several_slices(simulate):
    _, slots = layout.detect("cuda", 2, simulate("cuda", 4, model="MIG")[1])
    assert [len(slot) for slot in slots] == [2, 2]
