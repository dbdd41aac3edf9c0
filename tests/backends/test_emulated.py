"""The emulated variants of npu and mlu: their masks, and the environment that switches the emulator on."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import backends
from accelci.host.environment import changed
from accelci.worker import emulation
from accelci.worker.emulation.vendors import VENDORS, visible_devices


@pytest.mark.parametrize(
    ("name", "env", "seen"),
    [
        ("npu", {}, list(range(8))),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": ""}, []),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "2,5"}, [2, 5]),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "5,2"}, []),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "2,2"}, []),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "2, 5"}, [2]),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "2,8,3"}, [2]),
        ("npu", {"CUDA_VISIBLE_DEVICES": "1", emulation.COUNT_VARIABLE: "2"}, [0, 1]),
        ("mlu", {"MLU_VISIBLE_DEVICES": "5,2,x,1"}, [5, 2]),
        ("mlu", {"MLU_VISIBLE_DEVICES": "1,1"}, []),
        ("mlu", {"CUDA_VISIBLE_DEVICES": "3"}, [3]),
        ("mlu", {"CN_VISIBLE_DEVICES": "4", "MLU_VISIBLE_DEVICES": "1"}, [4]),
    ],
)
def test_masks_follow_the_vendors_rules(name, env, seen):
    assert visible_devices(VENDORS[name], env) == seen


@given(st.sampled_from(emulation.BACKENDS), st.lists(st.integers(0, 63), unique=True))
def test_a_child_sees_exactly_its_devices_whatever_masks_it_inherits(name, numbers):
    env = {"CN_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0", "ASCEND_RT_VISIBLE_DEVICES": "1"}
    backend = backends.choose(name, env, emulate=True)
    devices = backend.among(64, env)
    child = changed(env, backend.mask([devices[n] for n in numbers], env))
    assert visible_devices(VENDORS[name], child) == sorted(numbers)
    assert backends.choose(name, child).discover(child) == [devices[n] for n in sorted(numbers)]
    assert child["CUDA_VISIBLE_DEVICES"] == ""


def test_only_one_emulator_is_on_the_path_and_the_users_entries_stay():
    env = {"PYTHONPATH": f"src{os.pathsep}"}
    for name in ("npu", "mlu", "mlu"):
        env = changed(env, backends.choose(name, env, emulate=True).mask([], env))
    assert env["PYTHONPATH"].split(os.pathsep) == [emulation.extension_folder("mlu"), "src", ""]


def test_only_what_was_asked_for_is_emulated():
    inside = {emulation.BACKEND_VARIABLE: "npu"}
    chosen = [("npu", {}), ("cpu", {}), ("NPU", inside), ("mlu", inside), ("cpu", inside)]
    assert [backends.is_emulated(backends.choose(*each)) for each in chosen] == [
        False,
        False,
        True,
        False,
        False,
    ]
