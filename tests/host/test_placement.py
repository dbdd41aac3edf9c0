"""Which free devices a gang gets."""

from hypothesis import given
from hypothesis import strategies as st

from accelci.backends.cpu import virtual_devices
from accelci.backends.model import Pairing
from accelci.host.placement import footprint, place

DEVICES = virtual_devices(8)
KEYS = [device.key for device in DEVICES]
RINGS = Pairing(legal=(*((key,) for key in KEYS), tuple(KEYS[:4]), tuple(KEYS[4:]), tuple(KEYS)))


def ids(devices):
    return "".join(device.id for device in devices)


@given(
    st.lists(st.sampled_from(DEVICES), unique=True),
    st.integers(1, 8),
    st.dictionaries(st.frozensets(st.sampled_from(KEYS), min_size=2, max_size=2), st.integers(0, 9)),
)
def test_a_placement_is_that_many_free_devices_in_their_order(free, size, links):
    chosen = place(free, size, Pairing(links=links))
    if size > len(free):
        assert chosen is None
    else:
        assert (len(chosen), chosen) == (size, [device for device in free if device in chosen])


def test_placement_prefers_linked_devices_and_keeps_rings_whole():
    assert ids(place(DEVICES, 2, Pairing(links={frozenset((KEYS[3], KEYS[6])): 5}))) == "36"
    assert ids(place(DEVICES[:4] + DEVICES[5:], 1, RINGS)) == "5"
    assert place(DEVICES[1:7], 4, RINGS) is None
    assert [footprint(DEVICES, count, RINGS) for count in (1, 3, 5, 9)] == [1, 4, 8, None]
