"""Products, modes and installs that differ from a vendor's usual host."""

import json
import os

import pytest

from accelci import backends
from accelci.backends import advice, cuda, nodes, rocm, rocm_output
from accelci.backends.model import Health

JETSON = "0b1c2d3e-4f50-5a6b-8c7d-9e0f1a2b3c4d"


def test_wsls_tool_is_found_off_the_path(simulate, monkeypatch):
    host, _ = simulate("cuda", 1)
    assert "/usr/lib/wsl/lib" in cuda.Cuda.tool_folders
    monkeypatch.setattr(cuda.Cuda, "tool_folders", (str(host.directory / "bin"),))
    backend, devices = backends.detect_devices({"PATH": "/nowhere"})
    assert (backend.stack.name, len(devices)) == ("cuda", 1)


def test_jetsons_gpu_has_a_bare_uuid_and_few_figures(script_tool):
    script = f"""case "$1" in
        *=index,*) echo "0, {JETSON}, Orin (nvgpu), [N/A], [N/A], [N/A]";;
        *ecc*) echo "{JETSON}, [N/A], Default, [N/A]";;
        *mig*) echo "{JETSON}, [N/A]";;
        *recovery*) echo 'Field "gpu_recovery_action" is not a valid field to query.'; exit 2;;
        *) echo "[N/A], [N/A], [N/A], [N/A]";;
    esac"""
    [gpu] = backends.detect_devices(script_tool("nvidia-smi", script))[1]
    assert (gpu.id, gpu.key, gpu.name) == ("0", f"cuda-{JETSON}", "Orin (nvgpu)")
    assert (gpu.health, gpu.memory_mib, gpu.unread) == (Health.UNKNOWN, None, ())


@pytest.mark.parametrize("name", ["cuda", "mlu"])
def test_compute_modes(name, simulate):
    host, env = simulate(name, 2)
    backend = backends.load(name)
    host.misbehave(compute_mode="Exclusive")
    devices = backend.discover(env)
    [caveat] = advice.caveats(devices, backend.pairing(devices, env))
    assert f"Exclusive mode is on for {name} devices 0,1" in caveat.cause
    host.misbehave(compute_mode="Prohibited")
    assert {device.health for device in backend.discover(env)} == {Health.SICK}


def test_persistence_mode_is_advised(simulate):
    host, env = simulate("cuda", 1)
    host.misbehave(persistence=False)
    [hint] = advice.hints(backends.load("cuda").discover(env))
    assert "nvidia-persistenced" in hint.fix


def test_a_slices_container_gets_the_files_that_grant_it(simulate, tmp_path, monkeypatch):
    env = simulate("cuda", 4, model="MIG")[1]
    grants = ["gpu0/gi8/access 75", "gpu2/gi7/access 336", "gpu2/gi8/access 345"]
    grants += ["gpu2/gi8/ci0/access 346", "gpu2/gi8/ci1/access 347"]
    (tmp_path / "mig-minors").write_text("\n".join(grants))
    monkeypatch.setattr(cuda, "_MIG_MINORS", tmp_path / "mig-minors")
    monkeypatch.setattr(nodes, "existing", lambda *paths: dict.fromkeys(paths))
    files = cuda.BACKEND.access(cuda.BACKEND.discover(env)[1:2], env).nodes
    assert list(files)[:3] == ["/dev/nvidia2", *(f"/dev/nvidia-caps/nvidia-cap{n}" for n in (345, 346))]


def test_a_process_on_several_amd_gpus_shows_on_just_those(simulate):
    host, env = simulate("rocm", 3)
    host.occupy(0, 0.25, pid=4242)
    host.occupy(2, 0.25, pid=4242)
    listed = [[(p.pid, p.memory_mib) for p in gpu.processes] for gpu in rocm.BACKEND.discover(env)]
    assert listed == [[(4242, None)], [], [(4242, None)]]


def test_a_partition_has_one_key_whichever_way_the_tool_names_it():
    def keys(*entries):
        listing = [{"gpu": n, "node_id": n, **entry} for n, entry in enumerate(entries)]
        return [gpu.key for gpu in rocm_output.parse_list(json.dumps(listing))]

    shared = {"bdf": "0000:0c:00.0"}
    expected = keys(shared, {"bdf": "0000:0c:00.1"}, {"bdf": "0000:0c:00.2"})
    assert len(set(expected)) == 3
    assert keys(shared, shared, shared) == expected
    assert keys(shared | {"partition_id": 2}) == expected[2:]  # in a container that has only this one


@pytest.mark.parametrize("shift", [0, 28])
def test_partitions_get_their_files_from_the_kernel(shift, tmp_path):
    mirrored = [{"gpu": n, "bdf": "0000:0c:00.0", "render": "renderD128", "node_id": n} for n in range(2)]
    gpus = rocm_output.parse_list(json.dumps(mirrored))
    assert [gpu.node for gpu in gpus] == ["/dev/dri/renderD128", ""]
    for part in range(2):
        (tmp_path / str(part)).mkdir()
        facts = ["simd_count 4", f"location_id {0x0C00 | part << shift}", f"drm_render_minor {128 + part}"]
        (tmp_path / str(part) / "properties").write_text(os.linesep.join(facts))
    ordered = rocm.in_kernel_order(gpus, rocm.read_kfd(tmp_path))
    assert [gpu.node for gpu in ordered] == ["/dev/dri/renderD128", "/dev/dri/renderD129"]


def test_xpu_smi_does_not_count_as_a_user_of_the_cards(simulate):
    cards = backends.load("xpu").discover(simulate("xpu", 2)[1])
    assert [card.processes for card in cards] == [(), ()]
