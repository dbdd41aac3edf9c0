"""The search for devices that can run a collective."""

from hypothesis import given
from hypothesis import strategies as st

from accelci.backends.cpu import virtual_devices
from accelci.backends.model import Pairing
from accelci.host.links import CollectivesBroken, Links


def search(devices, count, works):
    """Probe as a job does. Returns the set that works, if one is found, and the number of probes."""
    links = Links()
    while (chosen := links.place(devices, count, count, Pairing())) and not works(chosen):
        assert not links.fault_of(chosen)
        links.note_failure(chosen, CollectivesBroken("broken"))
    return chosen, len(links.failed)


@given(st.integers(1, 16), st.data())
def test_a_host_with_no_working_collective_is_given_up_after_three_probes(size, data):
    chosen, probes = search(virtual_devices(size), data.draw(st.integers(1, size)), lambda chosen: False)
    assert chosen is None and 1 <= probes <= 3


@given(st.integers(3, 16), st.data())
def test_a_pair_is_found_beside_a_device_that_reaches_no_other(size, data):
    devices = virtual_devices(size)
    isolated = data.draw(st.sampled_from(devices))
    chosen, _ = search(devices, 2, lambda chosen: isolated not in chosen)
    assert len(chosen) == 2 and isolated not in chosen


def test_pairing_rules_hold_while_a_bad_link_is_avoided():
    devices, links = virtual_devices(8), Links()
    rings = Pairing(legal=tuple(tuple(device.key for device in ring) for ring in (devices[:4], devices[4:])))
    links.note_failure(devices[:2], CollectivesBroken("broken"))
    assert links.place(devices, 3, 4, rings) == devices[4:]
    assert links.place(devices[:7], 3, 4, rings) is None
