"""How a rank's device is recognised, and which widths are tried."""

import os

import pytest
from support.hosts import SimulatedHost

from accelci import backends
from accelci.backends.model import Device
from accelci.doctor.checks.collectives import widths_to_try
from accelci.doctor.identity import misplaced, named_device
from accelci.host.devices import Host

A, B, C = (
    Device(backend="cuda", id=str(n), key=str(n), name="GPU", bus_id=f"0000:{bus}:00.{n}")
    for n, bus in enumerate(["1a", "1b", "1b"])
)


def test_a_bus_id_names_a_device_only_if_no_other_shares_it():
    assert named_device({"uuid": "", "bus": "0000:1a:00"}, [A, B, C]) is A
    assert named_device({"uuid": "", "bus": "0000:1b:00"}, [A, B, C]) is None
    assert named_device({"uuid": "None", "bus": ""}, [A]) is None


def test_an_allocation_is_misplaced_only_if_another_device_shows_it():
    assert misplaced({A: 64, B: 128}, {"0": 70, "1": 120, "2": 900}, [A, B, C]) == {}
    assert misplaced({A: 64, B: 128}, {"0": 128, "1": 64}, [A, B, C]) == {A: B, B: A}
    assert misplaced({A: 64}, {"0": 0, "1": 900}, [A, B, C]) == {A: None}


@pytest.mark.parametrize(
    ("backend", "model", "count", "widths"),
    [
        ("npu", "910A", 8, [1, 2, 4, 8]),
        ("npu", "A3", 6, [1, 2, 4, 6]),
        ("cuda", "MIG", 4, [1]),
        ("cuda", None, 40, [*range(1, 17), 32, 40]),
    ],
)
def test_the_widths_follow_the_hardwares_rules(tmp_path, backend, model, count, widths):
    env = {**os.environ, **SimulatedHost(backend, count, tmp_path, model=model).env}
    assert widths_to_try(Host(backends.load(backend), env, 0, lambda fault: None)) == widths
