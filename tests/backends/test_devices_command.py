import json
import os
import subprocess
import sys

from accelci.host.leases import PARENT_VARIABLE

ACCELCI = [sys.executable, "-m", "accelci"]


def accelci(env, *arguments):
    return subprocess.run([*ACCELCI, *arguments], env=env, capture_output=True, text=True)


def test_json_lists_every_vendors_devices(simulate):
    (_, cuda), (atlas, npu) = simulate("cuda", 1), simulate("npu", 3)
    atlas.set_health(1, "warning")
    atlas.set_health(2, "sick")
    listed = json.loads(accelci(cuda | {"PATH": f"{cuda['PATH']}:{npu['PATH']}"}, "devices", "--json").stdout)
    assert [(d["backend"], d["id"], d["name"], d["healthy"], d["held_by"]) for d in listed] == [
        ("cuda", "0", "NVIDIA H100", True, ""),
        ("npu", "0", "Ascend 910B3", True, ""),
        ("npu", "1", "Ascend 910B3", True, ""),
        ("npu", "2", "Ascend 910B3", False, ""),
    ]


def test_the_table_has_one_line_for_each_device(simulate):
    host, env = simulate("cuda", 2)
    host.occupy(1, 0.5, pid=4242)
    host.set_health(1, "sick")
    header, _, second = accelci(env, "devices").stdout.splitlines()
    assert header.split()[-2:] == ["held", "by"]
    assert " ".join(second.split()) == "cuda 1 NVIDIA H100 32768 / 65536 sick: needs recovery: Reset 4242"


def test_a_host_without_accelerators_says_so():
    env = {**os.environ, "PATH": ""}
    assert json.loads(accelci(env, "devices", "--json").stdout) == []
    assert "No accelerator found" in accelci(env, "devices").stdout


def test_a_mask_that_hides_everything_is_named(simulate):
    env = simulate("cuda", 4)[1] | {"CUDA_VISIBLE_DEVICES": "4,5"}
    assert "CUDA_VISIBLE_DEVICES=4,5" in accelci(env, "devices").stdout


def test_exit_codes_tell_a_broken_tool_from_a_wrong_name(simulate):
    host, env = simulate("mlu", 1)
    host.break_tool("exit")
    assert accelci(env, "devices").returncode == 3
    assert accelci(env, "devices", "--backend", "mlus").returncode == 2


def test_a_leased_device_shows_its_holder(simulate):
    _, env = simulate("cuda", 2)
    outside_the_mask = ["/usr/bin/env", "-u", "CUDA_VISIBLE_DEVICES", "-u", PARENT_VARIABLE]
    listed = accelci(env, "exec", "-n", "1", "--", *outside_the_mask, *ACCELCI, "devices", "--json")
    assert [bool(device["held_by"]) for device in json.loads(listed.stdout)] == [True, False]
