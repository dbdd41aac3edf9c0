"""The two backends whose ranks cannot be forked, through the whole of `accelci run`."""

import pytest

from accelci import backends
from accelci.host.placement import footprint, place

TESTS = """
    import simulated_runtime
    from accelci import device as portable

    def leased():
        return [int(index) for index in os.environ["ACCELCI_DEVICES"].split(",")]

    @pytest.mark.nproc(2)
    def test_ranks(device, rank):
        assert (device.type, device.index) == (os.environ["ACCELCI_BACKEND"], rank)
        assert simulated_runtime.visible() == leased() == [2, 3] and portable.count() == 2
        total = torch.ones(1, device=device)
        dist.all_reduce(total)
        assert total.item() == 2

    def test_unmarked():
        assert simulated_runtime.visible() == leased() and portable.count() == 1
"""
# Gaudi's own examples never choose a device: the import does it, from LOCAL_RANK.
CHOOSES_NO_DEVICE = """
    if os.environ["ACCELCI_BACKEND"] == "hpu":
        assert torch.ones(1, device="hpu").device.index == rank
"""


@pytest.mark.parametrize("name", ["hpu", "musa"])
def test_every_process_sees_exactly_its_lease(project, name):
    project.simulate(name, 4)
    project.tests(TESTS)
    project.script(CHOOSES_NO_DEVICE)
    project.configure(2, tests={"pytest": "", "nproc": 1}, script={"script": "script.py", "nproc": 2})
    run = project.accelci("run", env={backends.load(name).stack.mask_variables[0]: "2,3"})
    assert (run.code, run.result.backend, list(run.outcomes.values())) == (0, name, ["passed"] * 3)


def test_part_of_a_gaudi_board_is_an_aligned_pair_or_four(simulate):
    _, env = simulate("hpu", 8)
    hpu = backends.load("hpu")
    cards = hpu.discover(env)
    pairing = hpu.pairing(cards, env)
    assert [footprint(cards, count, pairing) for count in range(1, 9)] == [1, 2, 4, 4, 8, 8, 8, 8]
    assert [card.id for card in place(cards[1:5], 2, pairing)] == ["2", "3"]
    assert place(cards[1:5], 4, pairing) is None


def test_a_lone_gaudi_is_pinned_and_a_wider_lease_lifts_the_pin(simulate):
    _, env = simulate("hpu", 8)
    hpu = backends.load("hpu")
    cards = hpu.discover(env)
    assert cards[5].node == "/dev/accel/accel0"
    assert hpu.mask(cards[5:6], env) == {"HABANA_VISIBLE_MODULES": "5", "HLS_MODULE_ID": "5"}
    assert hpu.mask(cards[4:6], env) == {"HABANA_VISIBLE_MODULES": "4,5", "HLS_MODULE_ID": None}
