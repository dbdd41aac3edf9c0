import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.hosts import MODELS

from accelci import backends
from accelci.backends import rocm
from accelci.backends.model import Health
from accelci.backends.readings import describe_unread
from accelci.errors import InfrastructureError, UsageError

EVERY_TOOL = [*((name, None) for name in MODELS), ("rocm", "rocm-smi"), ("npu", "950")]
ONE_GPU = 'echo "0, GPU-aa, Tesla T4, 00000000:3B:00.0, 15360, 1"'


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("name", "model"), EVERY_TOOL)
def test_memory_and_processes_belong_to_the_right_device(name, model, simulate):
    host, env = simulate(name, 3, model=model)
    host.occupy(2, 0.75, pid=4242)
    with ThreadPoolExecutor() as pool:
        devices = pool.submit(backends.load(name).discover, env).result()
    assert [[process.pid for process in device.processes] for device in devices] == [
        [],
        [],
        [4242] * (name != "hpu"),
    ]
    assert (devices[2].used_mib, devices[2].memory_mib) == (49152, 65536)
    assert devices[0].used_mib < 4000
    assert all(device.bus_id for device in devices)


@pytest.mark.parametrize("name", ["npu", "xpu"])
def test_a_warning_is_not_sickness(name, simulate):
    host, env = simulate(name, 2)
    host.set_health(1, "warning")
    assert [device.health for device in backends.load(name).discover(env)] == [
        Health.HEALTHY,
        Health.DEGRADED,
    ]


@pytest.mark.parametrize(("name", "model"), EVERY_TOOL)
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("exit", "exited with 18: .*mismatch"),
        ("hang", "did not answer"),
        ("garbage", "printed no device list"),
    ],
)
def test_a_broken_tool_is_the_hosts_fault_and_never_means_cpu(name, model, fault, said, simulate):
    host, env = simulate(name, 2, model=model)
    host.break_tool(fault)
    with pytest.raises(InfrastructureError, match=said):
        backends.detect(env | {"ACCELCI_TOOL_TIMEOUT": "0.1" if fault == "hang" else ""})


@pytest.mark.parametrize("name", MODELS)
def test_a_missing_tool_is_named(name):
    with pytest.raises(InfrastructureError, match="is not on PATH"):
        backends.load(name).discover({"PATH": ""})


@pytest.mark.parametrize(("name", "model"), EVERY_TOOL)
def test_a_tool_without_hardware_is_no_fault(name, model, simulate):
    assert backends.detect(simulate(name, 0, model=model)[1]).stack.name == "cpu"


def test_a_broken_tool_does_not_hide_another_vendors_devices(simulate):
    (broken, cuda), (_, npu) = simulate("cuda", 2), simulate("npu", 2)
    broken.break_tool("exit")
    assert backends.detect({"PATH": f"{cuda['PATH']}:{npu['PATH']}"}).stack.name == "npu"


def test_rocm_smi_stands_in_for_a_broken_amd_smi(simulate):
    (broken, new), (_, old) = simulate("rocm", 2), simulate("rocm", 2, model="rocm-smi")
    keys = [device.key for device in rocm.BACKEND.discover(new)]
    broken.break_tool("exit")
    assert [device.key for device in rocm.BACKEND.discover({"PATH": f"{new['PATH']}:{old['PATH']}"})] == keys


def test_the_kernels_order_and_access_outrank_rocm_smis(simulate, tmp_path):
    gpus = rocm.BACKEND.discover(simulate("rocm", 3, model="rocm-smi")[1])
    for node, (simds, bus, minor) in {0: (0, 0, 0), 2: (4, 0x20, 130), 10: (4, 0x18, 128)}.items():
        (tmp_path / str(node)).mkdir()
        facts = f"simd_count {simds}\nlocation_id {bus << 8}\ndomain 0\ndrm_render_minor {minor}\n"
        (tmp_path / str(node) / "properties").write_text(facts)
    ordered = rocm.in_kernel_order(gpus, rocm.read_kfd(tmp_path))
    assert [gpu.key for gpu in ordered] == [gpus[2].key, gpus[0].key]
    assert ordered[0].node == "/dev/dri/renderD130"


@pytest.mark.parametrize(
    ("mask", "chosen"), [("4,5", "cuda"), ("", "cpu"), ("-1", "cpu"), ("NoDevFiles", "cpu")]
)
def test_only_a_deliberately_empty_mask_means_cpu(mask, chosen, simulate):
    env = simulate("cuda", 4)[1] | {"CUDA_VISIBLE_DEVICES": mask}
    assert backends.detect(env).stack.name == chosen
    assert backends.inherited_masks(backends.load("cuda"), env) == f"CUDA_VISIBLE_DEVICES={mask}"


@pytest.mark.parametrize("otherwise", ["exit 2", "echo '<garbage GPU->'"])
def test_only_the_listing_is_essential(otherwise, script_tool):
    env = script_tool("nvidia-smi", f'case "$1" in *=index,*) {ONE_GPU};; *) {otherwise};; esac')
    cuda = backends.load("cuda")
    [gpu] = cuda.discover(env)
    assert (gpu.name, gpu.bus_id, gpu.health, gpu.processes) == (
        "Tesla T4",
        "0000:3b:00.0",
        Health.UNKNOWN,
        (),
    )
    assert cuda.pairing([gpu, gpu], env).links == {}


def test_a_gpu_that_needs_a_reset_is_sick(script_tool):
    env = script_tool("nvidia-smi", ONE_GPU.replace(' 1"', ' [GPU requires reset]"'))
    assert backends.load("cuda").discover(env)[0].health is Health.SICK


LOST = 'echo "Unable to determine the device handle for GPU0: 0000:18:00.0: Unknown Error"'


def test_a_lost_gpu_is_not_a_host_without_one(script_tool):
    with pytest.raises(InfrastructureError, match="device handle"):
        backends.detect(script_tool("nvidia-smi", f"{LOST}; echo No devices were found; exit 6"))


def test_a_corrupt_inforom_is_only_a_warning(script_tool):
    env = script_tool(
        "nvidia-smi", f"{ONE_GPU}; echo WARNING: infoROM is corrupted at gpu 0000:3B:00.0; exit 14"
    )
    assert [gpu.id for gpu in backends.load("cuda").discover(env)] == ["0"]


@pytest.mark.parametrize("code", [0, 15, 255])
def test_the_gpus_beside_a_lost_one_go_by_uuid(script_tool, code):
    env = script_tool("nvidia-smi", f"{LOST}; {ONE_GPU.replace('0, GPU', '1, GPU')}; exit {code}")
    assert [gpu.id for gpu in backends.load("cuda").discover(env)] == ["GPU-aa"]


def test_cnmon_leaves_no_file_behind(simulate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(backends.load("mlu").discover(simulate("mlu", 2)[1])) == 2
    assert list(tmp_path.iterdir()) == []


def test_what_a_tool_leaves_running_is_ended(script_tool, tmp_path):
    env = script_tool("nvidia-smi", f"sleep 600 & echo $! >> {tmp_path}/pids; {ONE_GPU}")
    assert len(backends.load("cuda").discover(env)) == 1
    pids = (tmp_path / "pids").read_text().split()
    eventually(lambda: all(gone(int(pid)) for pid in pids))


def test_a_hung_tool_ends_when_we_are_killed(script_tool, tmp_path):
    pids = tmp_path / "pids"
    env = script_tool("cnmon", f"sleep 600 & sleep 0.2; echo $$ $! > {pids}; wait") | {
        "TMPDIR": str(tmp_path)
    }
    code = "import os; from accelci import backends; backends.detect(os.environ)"
    with subprocess.Popen([sys.executable, "-c", code], env=env) as caller:
        try:
            eventually(lambda: pids.exists() and pids.read_text())
        finally:
            caller.send_signal(signal.SIGKILL)
    eventually(lambda: all(gone(int(pid)) for pid in pids.read_text().split()))


@pytest.mark.parametrize("timeout", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_tool_timeout_is_refused(timeout, script_tool):
    with pytest.raises(UsageError, match="ACCELCI_TOOL_TIMEOUT"):
        backends.detect(script_tool("nvidia-smi", ONE_GPU) | {"ACCELCI_TOOL_TIMEOUT": timeout})


def test_an_unknown_backend_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'cuda'"):
        backends.load("cdua")


def test_loading_cpu_imports_no_vendor_and_scans_no_packages():
    code = "import sys; from accelci import backends; backends.load('cpu').mask([], {}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"accelci.backends.tool", "accelci.backends.cuda", "importlib.metadata"}.isdisjoint(modules)


def test_a_package_can_add_a_backend(tmp_path, monkeypatch):
    (tmp_path / "acme_backend.py").write_text(
        "from accelci.backends.model import Device\n"
        "from accelci.backends.vendor import Vendor\n"
        "from accelci.worker.registry import Stack\n"
        "class Acme(Vendor):\n"
        "    stack, tools = Stack('acme', 'acme', (), ('ACME_VISIBLE',)), ('echo',)\n"
        "    def discover(self, env):\n"
        "        ids = self.ask(env, '0 1')[0].listing(str.split)\n"
        "        return [Device(backend='acme', id=n, key=n, name='Acme') for n in ids]\n"
        "BACKEND = Acme()\n"
    )
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accelci.backends]\nacme = acme_backend:BACKEND\n")
    (tmp_path / "echo").symlink_to("/bin/echo")
    monkeypatch.syspath_prepend(tmp_path)
    acme, devices = backends.detect_devices({"PATH": os.fspath(tmp_path)})
    assert backends.names()[-1] == "acme"
    assert acme.mask(devices, {}) == {"ACME_VISIBLE": "0,1"}


@pytest.mark.parametrize("code", [0, 15])
def test_a_lost_gpu_is_reported_although_the_others_are_used(script_tool, code):
    env = script_tool("nvidia-smi", f"{ONE_GPU}; {LOST.replace('GPU0', 'GPU1')}; exit {code}")
    sentences = describe_unread(backends.load("cuda").discover(env))
    assert any("neighbours" in each and "handle for GPU1: 0000:18:00.0" in each for each in sentences)
