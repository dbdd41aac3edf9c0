"""Leased devices in a real engine's containers."""

import json
import os
import subprocess
import sys

import pytest
from support.docker_engine import DEVICE_GROUP
from support.hosts import SimulatedHost

from accelci.containers import parse_mounts

# Runs where the engine's device files are. Prints what a container with the lease finds.
LAUNCH = """
import json, os, sys
from accelci import backends, containers
from accelci.host.environment import changed

name, picks, image, mounts, script = json.loads(sys.argv[1])
backend = backends.load(name)
found = backend.discover(os.environ)
leased = [found[n] for n in picks]
inside, changes = containers.seen_inside(backend, leased)
assert [d.key for d in inside] == [d.key for d in leased]
env = changed({k: v for k, v in os.environ.items() if k != "PATH"}, changes)
each = json.dumps([changed(env, backend.mask([device], env)) for device in inside])
options = containers.device_options(backend, leased, os.environ, containers.parse_mounts(mounts), env)
client = containers.connect()
box = client.containers.create(image, ["python", "-c", script, each], user="1234", **options)
try:
    box.start()
    assert box.wait()["StatusCode"] == 0, box.logs().decode()
    print(json.dumps({**json.loads(box.logs()), "config": box.attrs["HostConfig"]}))
finally:
    box.remove(force=True)
"""
LOOK = (
    f"GROUP = {DEVICE_GROUP}"
    + """
import json, os, pathlib, shutil, sys
import simulated_host, simulated_masks

def visible(env):
    return [parts[0] for parts in simulated_masks.resolve(simulated_host.read(), env)]

files = [p for p in pathlib.Path("/dev").rglob("*") if p.is_char_device() and p.stat().st_gid == GROUP]
for file in files:
    file.open("r+b", 0).close()
print(json.dumps({
    "nodes": sorted(str(p.relative_to("/dev")) for p in files),
    "all": visible(os.environ),
    "each": [visible(env) for env in json.loads(sys.argv[1])],
    "gpus asked": os.environ["NVIDIA_VISIBLE_DEVICES"],
    "cumem": os.environ.get("NCCL_CUMEM_HOST_ENABLE"),
    "shm": shutil.disk_usage("/dev/shm").total,
    "tools": os.listdir("/usr/local/bin") if os.path.isdir("/usr/local/bin") else [],
}))
"""
)


@pytest.fixture
def hand_over(docker_engine, tmp_path):
    def run(backend, picks, env=None, count=8, **options):
        host = SimulatedHost(backend, count, tmp_path / "host", **options)
        job = [backend, picks, docker_engine.image, docker_engine.mounts + host.mounts, LOOK]
        done = subprocess.run(
            [sys.executable, "-c", LAUNCH, json.dumps(job)],
            env=os.environ | docker_engine.env | host.env | (env or {}),
            preexec_fn=docker_engine.enter,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return host, json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("backend", "nodes", "tools"),
    [
        ("npu", "davinci5 davinci6 davinci_manager devmm_svm hisi_hdc uburma/udma0 ummu/tid", ["npu-smi"]),
        (
            "mlu",
            "cambr-msgq:5 cambr-msgq:6 cambr-rpc:5 cambr-rpc:6 cambricon_ctl cambricon_dev5 cambricon_dev6 "
            "cambricon_ipcm5 cambricon_ipcm6 cmsg_ctrl5 cmsg_ctrl6 commu5 commu6",
            ["cnmon"],
        ),
        ("rocm", "dri/renderD133 dri/renderD134 kfd", []),
        ("hpu", "accel/accel0 accel/accel1 accel/accel_controlD0 accel/accel_controlD1", []),
        ("musa", "dri/renderD133 dri/renderD134 mtgpu.5 mtgpu.6", ["mthreads-gmi"]),
        (
            "xpu",
            "dri/by-path/pci-0000:2c:00.0-render dri/by-path/pci-0000:30:00.0-render "
            "dri/card5 dri/card6 dri/renderD133 dri/renderD134",
            [],
        ),
    ],
    ids=["npu", "mlu", "rocm", "hpu", "musa", "xpu"],
)
def test_a_container_gets_exactly_its_lease(hand_over, backend, nodes, tools):
    _, seen = hand_over(backend, [5, 6])
    assert seen["nodes"] == nodes.split()
    assert (seen["all"], seen["each"]) == ([5, 6], [[5], [6]])
    assert (seen["tools"], seen["gpus asked"]) == (tools, "void")
    assert seen["shm"] > 2**29
    assert not seen["config"]["Privileged"] and not seen["config"]["CapAdd"]


def test_cuda_asks_the_engine_for_its_gpus_by_uuid(hand_over):
    host, seen = hand_over("cuda", [0, 1], {"CUDA_VISIBLE_DEVICES": "7,4,5"})
    [request] = seen["config"]["DeviceRequests"]
    assert (request["Driver"], request["Count"]) == ("nvidia", 0)
    assert request["DeviceIDs"] == [host.uuid(7), host.uuid(4)]
    assert (seen["each"], seen["cumem"]) == ([[7], [4]], "0")
    # Only the files that the engine itself has handed over outlast a reload of systemd.
    assert seen["nodes"] == ["nvidia-uvm", "nvidia1", "nvidia6", "nvidiactl"]
    assert len(seen["config"]["Devices"]) == 4


def test_the_users_own_nccl_setting_outranks_the_default(hand_over):
    assert hand_over("cuda", [0], {"NCCL_CUMEM_HOST_ENABLE": "1"})[1]["cumem"] == "1"


@pytest.mark.parametrize(
    ("backend", "model", "mask", "picks", "expected"),
    [
        ("npu", None, {"ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7"}, [1, 3], [5, 7]),
        ("mlu", None, {"CN_VISIBLE_DEVICES": "6,2"}, [0, 1], [6, 2]),
        ("rocm", None, {"ROCR_VISIBLE_DEVICES": "7,3,5", "HIP_VISIBLE_DEVICES": "0,2"}, [0, 1], [7, 5]),
        ("rocm", "rocm-smi", {}, [2, 7], [2, 7]),
        ("rocm", "CPX", {}, [1, 6], [1, 6]),
        ("cuda", "MIG", {}, [3, 5], [3, 5]),
    ],
)
def test_the_hosts_mask_gives_way_to_the_containers_numbers(hand_over, backend, model, mask, picks, expected):
    _, seen = hand_over(backend, picks, mask, model=model)
    assert seen["all"] == expected
    assert seen["each"] == [[index] for index in expected]


def test_a_tile_is_masked_from_its_sibling_on_the_same_file(docker_engine, hand_over):
    _, seen = hand_over("xpu", [1, 2], count=4, model="two-tile", slots=[0, 2])
    assert [node for node in seen["nodes"] if "renderD" in node] == ["dri/renderD128", "dri/renderD130"]
    assert (seen["all"], seen["each"]) == ([1, 2], [[1], [2]])


def test_the_image_has_torch_and_loopback_but_no_accelci(docker_engine):
    script = """
import importlib.metadata, importlib.util, os, socket, pytest, torch
assert not importlib.util.find_spec("accelci")
assert "accelci" not in {point.name for point in importlib.metadata.entry_points(group="pytest11")}
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
print(os.environ["FROM_ENTRYPOINT"], socket.gethostbyname("localhost"))
"""
    mounts = parse_mounts(docker_engine.mounts)
    said = docker_engine.client.containers.run(
        docker_engine.image, ["python", "-c", script], mounts=mounts, user="1234", remove=True
    )
    assert said == b"yes 127.0.0.1\n"
