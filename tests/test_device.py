"""accelci.device, with real torch on cpu and on every simulated host."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support.hosts import MODELS, SimulatedHost

import accelci
from accelci import device
from accelci.worker.registry import STACKS

ASK = """
import json, sys, torch
from accelci import device

def refusal(call, *args):
    try:
        call(*args)
    except IndexError as error:
        return str(error)

answers = {
    "backend": device.backend(),
    "count": device.count(),
    "existing": device.existing([2, 0, "cpu", 3, -1, True, 99]),
    "collective": device.collective(),
    "default": str(device.get()),
    "past the count": [refusal(device.get, device.count()), refusal(device.child_env, device.count() + 1)],
    "child": device.child_env(min(2, device.count())),
    "started": "simulated_runtime" in sys.modules and sys.modules["simulated_runtime"].started(),
    "imported": sorted({"click", "msgspec", "yaml", "rich", "accelci.backends"} & set(sys.modules)),
}
answers["placed"] = torch.ones(1, device=device.get(device.count() - 1)).device.type
print(json.dumps(answers))
"""


def ask(env):
    return json.loads(subprocess.check_output([sys.executable, "-c", ASK], env=os.environ | env))


@pytest.mark.parametrize(
    ("backend", "kind", "collective"),
    [
        ("cuda", "cuda", "nccl"),
        ("rocm", "cuda", "nccl"),
        ("xpu", "xpu", "xccl"),
        ("npu", "npu", "hccl"),
        ("mlu", "mlu", "cncl"),
    ],
)
def test_a_host_is_recognised_without_accelci(tmp_path, backend, kind, collective):
    host = SimulatedHost(backend, 6, tmp_path)
    mask = {STACKS[backend].mask_variables[0]: "1,3,4"}
    answers = ask(host.env | mask | {"LOCAL_RANK": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    child = answers.pop("child")
    assert answers == {
        "backend": backend,
        "count": 3,
        "existing": [2, 0],
        "collective": collective,
        "default": f"{kind}:1",
        "past the count": [f"There is no {backend} device 3: this process sees 3."] * 2,
        "started": False,
        "imported": [],
        "placed": kind,
    }
    assert host.visible(child) == [1, 3]
    assert (child["ACCELCI_BACKEND"], child["ACCELCI_DEVICES"], child["PET_NPROC_PER_NODE"]) == (
        backend,
        "1,3",
        "2",
    )
    assert "LOCAL_RANK" not in child


def test_a_build_whose_devices_are_all_hidden_is_cpu(tmp_path):
    answers = ask(SimulatedHost("cuda", 2, tmp_path).env | {"CUDA_VISIBLE_DEVICES": ""})
    assert [answers[name] for name in ("backend", "count", "existing", "collective", "default")] == (
        ["cpu", 1, [0], "gloo", "cpu:0"]
    )
    assert answers["past the count"] == ["There is no cpu device 1: this process sees 1."] * 2


def test_accelci_decides_the_backend_and_the_virtual_devices(tmp_path):
    chosen = {"ACCELCI_BACKEND": "cpu", "ACCELCI_DEVICES": "4,5,6"}
    answers = ask(SimulatedHost("xpu", 2, tmp_path).env | chosen)
    assert (answers["backend"], answers["count"], answers["existing"]) == ("cpu", 3, [2, 0])
    assert answers["child"]["ACCELCI_DEVICES"] == "4,5"


def test_each_rank_of_a_plain_torchrun_has_a_cpu_device(monkeypatch):
    monkeypatch.delenv("ACCELCI_DEVICES", raising=False)
    for name, value in {"ACCELCI_BACKEND": "cpu", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert (device.count(), str(device.get())) == (2, "cpu:1")


def test_a_gaudi_child_does_not_inherit_its_parents_module(monkeypatch):
    inherited = {"ACCELCI_BACKEND": "hpu", "HABANA_VISIBLE_MODULES": "4,5", "HLS_MODULE_ID": "4"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(device, "count", lambda: 2)
    assert "HLS_MODULE_ID" not in device.child_env(2)
    assert device.child_env([1])["HLS_MODULE_ID"] == "5"


def test_ranks_and_their_children_under_accelci_run(project):
    host = project.simulate("npu", 4)
    project.env["ASCEND_RT_VISIBLE_DEVICES"] = "2,3"
    project.script("""
        import json
        from accelci import device
        torch.npu.set_device(device.get())
        dist.init_process_group(device.collective())
        assert (device.backend(), device.count(), device.get()) == ("npu", 2, torch.device("npu", rank))
        Path(f"child-{rank}.json").write_text(json.dumps(device.child_env([rank])))
        dist.barrier()
    """)
    project.configure(ranks={"script": "script.py", "nproc": 2})
    assert project.run().code == 0
    children = [json.loads((project.path / f"child-{rank}.json").read_text()) for rank in (0, 1)]
    assert [host.visible(env) for env in children] == [[2], [3]]


def test_a_fresh_runtime_tells_which_entry_names_no_device(tmp_path):
    host = SimulatedHost("xpu", 4, tmp_path, model="integrated")
    answers = ask(host.env | {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1", "ZE_AFFINITY_MASK": "3,0,2"})
    assert host.visible(answers["child"]) == [2, 3]


def test_it_imports_with_the_standard_library_alone():
    source = Path(accelci.__file__).parents[1]
    code = (
        f"import sys; sys.path.insert(0, {str(source)!r}); from accelci import device; print(device.count())"
    )
    env = os.environ | {"ACCELCI_BACKEND": "cpu", "ACCELCI_DEVICES": "0,1"}
    assert subprocess.check_output([sys.executable, "-IS", "-c", code], env=env) == b"2\n"


@pytest.mark.parametrize("devices", [0, -1, [], [0, 0]])
def test_a_child_needs_distinct_devices(devices):
    with pytest.raises(ValueError, match="at least one device"):
        device.child_env(devices)


def test_an_unknown_backend_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("ACCELCI_BACKEND", "cdua")
    with pytest.raises(ValueError, match="Use one of: cuda, rocm"):
        device.backend()


def check_children(host, env, picks):
    """An interpreter for each mask would take minutes, so here the host's rules count in torch's place."""
    ours = host.visible(env)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (env | {"ACCELCI_BACKEND": host.backend}).items():
            patch.setenv(name, value)
        patch.setattr(device, "count", lambda: len(ours))
        patch.setattr(device, "_count_under", lambda *given: len(host.visible(device._masked(*given))))
        for n in range(1, len(ours) + 1):
            assert host.visible(device.child_env(n)) == ours[:n]
        for pick in picks:
            assert host.visible(device.child_env(pick)) == [ours[index] for index in sorted(pick)]
        with pytest.raises(IndexError):
            device.child_env(len(ours) + 1)


@pytest.mark.parametrize(
    ("backend", "model", "env", "expected"),
    [
        ("cuda", "H100", {"CUDA_VISIBLE_DEVICES": "5, 2,9,1"}, [5, 2]),
        ("cuda", "MIG", {"CUDA_VISIBLE_DEVICES": "{5},{2}"}, [5, 2]),
        ("cuda", "mixed", {}, [1, 2, 3, 4, 5, 6, 7, 0]),
        ("rocm", "MI300X", {"ROCR_VISIBLE_DEVICES": "6,4,2"}, [6, 4, 2]),
        ("rocm", "MI300X", {"ROCR_VISIBLE_DEVICES": "6,4,2", "CUDA_VISIBLE_DEVICES": "2,2,0"}, [2, 6]),
        ("rocm", "MI300X", {"HIP_VISIBLE_DEVICES": "3,{3},1", "CUDA_VISIBLE_DEVICES": "0"}, [3, 1]),
        ("xpu", "Max 1100", {"ZE_AFFINITY_MASK": "5,99,2,2"}, [2, 5]),
        ("xpu", "Max 1100", {"ZE_AFFINITY_MASK": ""}, list(range(8))),
        (
            "xpu",
            "Max 1100",
            {"ZE_AFFINITY_MASK": "3,5,7", "ONEAPI_DEVICE_SELECTOR": "level_zero:2,1"},
            [5, 7],
        ),
        ("xpu", "two-tile", {"ZE_AFFINITY_MASK": "0.1,6,3"}, [3, 6]),
        (
            "xpu",
            "two-tile",
            {"ZE_AFFINITY_MASK": "3.1,1.0,1.1", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"},
            [2, 7],
        ),
        ("xpu", "integrated", {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}, list(range(1, 8))),
        ("npu", "910B", {"ASCEND_RT_VISIBLE_DEVICES": "4,6, 7"}, [4, 6]),
        ("mlu", "MLU370-S4", {"CN_VISIBLE_DEVICES": "7,{3}", "MLU_VISIBLE_DEVICES": "0,1"}, [7, 3]),
        ("mlu", "MLU370-S4", {"CUDA_VISIBLE_DEVICES": "6,2"}, [6, 2]),
    ],
)
def test_a_child_stays_inside_the_mask_despite_the_vendors_traps(tmp_path, backend, model, env, expected):
    host = SimulatedHost(backend, 8, tmp_path, model=model)
    env = {name: value.format(*map(host.uuid, range(8))) for name, value in env.items()}
    assert host.visible(env) == expected
    check_children(host, env, [[1], [1, 0]])


@pytest.mark.parametrize(("backend", "model"), [(name, model) for name in MODELS for model in MODELS[name]])
def test_a_child_sees_exactly_the_chosen_devices_under_any_mask(tmp_path, backend, model):
    host = SimulatedHost(backend, 8, tmp_path, model=model)
    entries = [
        *map(str, range(10)),
        *(["0.0", "1.1", "2.0"] if backend == "xpu" else map(host.uuid, range(3))),
    ]
    lists = st.lists(st.sampled_from(entries), max_size=5).map(",".join)
    variables = dict.fromkeys(STACKS[backend].mask_variables, lists)
    if backend == "xpu":
        variables |= {
            "ONEAPI_DEVICE_SELECTOR": st.sampled_from(["level_zero:*", "level_zero:1", "level_zero:2,0"]),
            "ZE_FLAT_DEVICE_HIERARCHY": st.sampled_from(["FLAT", "COMPOSITE"]),
            "ZE_ENABLE_PCI_ID_DEVICE_ORDER": st.just("1"),
        }

    @settings(suppress_health_check=[HealthCheck.filter_too_much], max_examples=30)
    @given(st.fixed_dictionaries({}, optional=variables))
    def check(env):
        size = len(host.visible(env))
        assume(size)
        check_children(host, env, [[size - 1]])

    check()
