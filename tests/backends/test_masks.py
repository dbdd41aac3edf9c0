"""Discovery and masks, judged by the simulated runtimes."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.hosts import MODELS, SimulatedHost

from accelci import backends
from accelci.backends import tool
from accelci.errors import InfrastructureError

HOSTS = [(backend, model) for backend, models in MODELS.items() for model in models]
CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
ZE, SELECTOR, HIERARCHY = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR", "ZE_FLAT_DEVICE_HIERARCHY"
ASCEND, MLU, CN = "ASCEND_RT_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES"


def applied(env, changes):
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


@st.composite
def inherited(draw, host):
    numbers = st.integers(0, host.count - 1)
    odd = st.sampled_from(["", "-1", "99", "NoDevFiles", " 1", "0.1", "1.0", "GPU-", "GPU-a1", "GPU-a", "²"])
    entry = st.one_of(numbers.map(str), numbers.map(str), numbers.map(host.uuid), odd)
    tidy = st.lists(numbers.map(str), min_size=2, unique=True)
    mask = st.one_of(tidy, tidy.map(sorted), st.lists(entry, max_size=5)).map(",".join)
    variables = dict.fromkeys(backends.load(host.backend).stack.mask_variables, mask)
    if host.backend == "cuda":
        variables["CUDA_DEVICE_ORDER"] = st.sampled_from(["PCI_BUS_ID", "FASTEST_FIRST"])
    if host.backend == "xpu":
        filters = ["level_zero:0,2", "level_zero:1", "level_zero:*", "*:gpu", "opencl:0"]
        variables[SELECTOR] = st.sampled_from(filters)
        variables[HIERARCHY] = st.sampled_from(["FLAT", "COMBINED", "COMPOSITE"])
        variables["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] = st.sampled_from("01")
    return draw(st.fixed_dictionaries({}, optional=variables))


@pytest.mark.parametrize(("name", "model"), HOSTS)
def test_a_mask_shows_exactly_the_chosen_devices_and_is_found_again(name, model, tmp_path, monkeypatch):
    host, backend = SimulatedHost(name, 6, tmp_path, model=model), backends.load(name)
    if name != "mlu":  # whose answer is a file
        # The host does not change, so each distinct call of its tool needs to run only once.
        run = tool.run
        once = functools.cache(lambda name, queries, env: run(name, queries, dict(env)))
        monkeypatch.setattr(
            tool, "run", lambda name, queries, env, _: once(name, queries, frozenset(env.items()))
        )

    @settings(max_examples=30 if name == "mlu" else 100)
    @given(inherited(host), st.data())
    def check(masks, data):
        env = {**host.env, **masks}
        try:
            devices = backend.discover(env)
        except InfrastructureError:
            assert model == "mixed"
            return
        alone = [host.visible(applied(env, backend.mask([device], env))) for device in devices]
        if "MIG" not in model or CUDA in env:  # unmasked, CUDA opens only some slices
            assert sorted(alone) == sorted([index] for index in host.visible(env))
        picks = [n for n in range(len(devices)) if data.draw(st.booleans())]
        chosen = [devices[n] for n in picks]
        child = applied(env, backend.mask(chosen, env))
        assert host.visible(child) == [alone[n][0] for n in picks]
        assert [device.key for device in backend.discover(child)] == [device.key for device in chosen]

    check()


@pytest.mark.parametrize(("name", "model"), HOSTS)
def test_an_id_selects_the_device_that_the_tool_described(name, model, simulate):
    host, env = simulate(name, 8, model=model)
    host.set_health(5, "sick")
    backend = backends.load(name)
    sick = [device for device in backend.discover(env) if device.health.value == "sick"]
    # Health is a card's, and some tools give none.
    silent = {"rocm-smi": [], "HL-225": [], "MTT S4000": []}
    expected = {"MIG": [4, 5, 6, 7], "CPX": [4, 5, 6, 7], "two-tile": [4, 5], **silent}.get(model, [5])
    assert host.visible(applied(env, backend.mask(sick, env))) == expected


@pytest.mark.parametrize(
    ("name", "masks", "ids", "first_two"),
    [
        ("cuda", {}, "0,1,2,3,4,5,6,7", [0, 1]),
        ("cuda", {CUDA: "5,3,7"}, "5,3,7", [5, 3]),
        ("cuda", {CUDA: "GPU-a6,GPU-a2,GPU-ff,1"}, "GPU-a6,GPU-a2", [6, 2]),
        ("cuda", {CUDA: "1,8,2"}, "1", [1]),
        ("cuda", {CUDA: "1,1"}, "", []),
        ("cuda", {CUDA: "NoDevFiles"}, "", []),
        ("cuda", {CUDA: "MIG-cc"}, "", []),
        ("rocm", {ROCR: "4,5,6,7", HIP: "2,3"}, "2,3", [6, 7]),
        ("rocm", {ROCR: "4,5", HIP: "4,5"}, "", []),
        ("rocm", {ROCR: "6,4"}, "0,1", [6, 4]),
        ("rocm", {CUDA: "3,3,1"}, "3,1", [3, 1]),
        ("rocm", {HIP: "", CUDA: "1"}, "", []),
        ("xpu", {ZE: ""}, "0,1,2,3,4,5,6,7", [0, 1]),
        ("xpu", {ZE: "5,99,3,3"}, "3,5", [3, 5]),
        ("xpu", {ZE: "4,5,6,7", SELECTOR: "level_zero:1,3"}, "5,7", [5, 7]),
        ("xpu", {SELECTOR: "!level_zero:0,1,2,3,4;!opencl:*"}, "5,6,7", [5, 6]),
        ("npu", {ASCEND: "1,0"}, "", []),
        ("npu", {ASCEND: "2,5, 6"}, "2,5", [2, 5]),
        ("mlu", {CN: "6,7,1", MLU: "0,1"}, "6,7,1", [6, 7]),
        ("mlu", {CUDA: "2,3"}, "2,3", [2, 3]),
        ("hpu", {"HABANA_VISIBLE_MODULES": "6,7,2"}, "6,7,2", [6, 7]),
        ("hpu", {"HLS_MODULE_ID": "3"}, "3", [3]),
        ("musa", {"MUSA_VISIBLE_DEVICES": "5,3,9,1"}, "5,3", [5, 3]),
    ],
)
def test_devices_come_only_from_the_inherited_mask(name, masks, ids, first_two, simulate):
    host, env = simulate(name, 8)
    env |= masks
    backend = backends.load(name)
    devices = backend.discover(env)
    assert ",".join(device.id for device in devices) == ids
    assert host.visible(applied(env, backend.mask(devices[:2], env))) == first_two


def test_rocm_leaves_no_stale_upper_mask(simulate):
    _, env = simulate("rocm", 4)
    env[CUDA] = "2,3"
    rocm = backends.load("rocm")
    assert rocm.mask(rocm.discover(env)[1:], env) == {HIP: "3", CUDA: None}


def test_ascend_masks_hold_ascending_logical_ids_whatever_the_slots(simulate):
    _, env = simulate("npu", 4, slots=[0, 1, 3, 4])
    npu = backends.load("npu")
    devices = npu.discover(env)
    assert [device.node for device in devices] == [f"/dev/davinci{n}" for n in (0, 1, 3, 4)]
    assert npu.mask([devices[3], devices[2]], env) == {ASCEND: "2,3"}


def test_a_whole_xpu_card_covers_the_keys_of_its_tiles(simulate):
    _, env = simulate("xpu", 4, model="two-tile")
    xpu = backends.load("xpu")
    cards = xpu.discover(env | {HIERARCHY: "COMPOSITE"})
    assert len(cards) == 2
    assert [key for card in cards for key in (card.key, *card.covers)] == [t.key for t in xpu.discover(env)]


@pytest.mark.parametrize("mask", ["0", "0,GPU-a0", "GPU-a0,0"])
def test_indexes_are_refused_where_cudas_order_is_unknown(mask, simulate):
    _, env = simulate("cuda", 3, model="mixed")
    with pytest.raises(InfrastructureError, match="CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        backends.load("cuda").discover(env | {CUDA: mask})


@pytest.mark.parametrize("name", MODELS)
def test_keys_survive_renumbering(name, simulate):
    host, env = simulate(name, 3)
    backend = backends.load(name)
    before = backend.discover(env)
    host.remove(0)
    ids = "12" if name == "hpu" else "01"  # a module's id is its place on the board
    assert [(d.id, d.key) for d in backend.discover(env)] == [
        (ids[0], before[1].key),
        (ids[1], before[2].key),
    ]


@pytest.mark.parametrize("name", MODELS)
def test_cpu_hides_every_accelerator(name, simulate):
    host, env = simulate(name, 4)
    env |= {variable: "0,1" for variable in backends.load(name).stack.mask_variables if variable != SELECTOR}
    cpu = backends.load("cpu")
    child = applied(env, cpu.mask(cpu.discover(env), env))
    assert host.visible(env)
    assert host.visible(child) == []
    assert backends.detect(child).stack is cpu.stack
