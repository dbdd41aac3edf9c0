"""The parsers against output captured from real tools, where a copy lies beside the checkout."""

import csv
from pathlib import Path

import pytest

from accelci.backends import (
    cuda_output,
    hpu,
    mlu,
    musa,
    npu,
    npu_output,
    readings,
    rocm_output,
    tool,
    topology,
    xpu,
)
from accelci.backends.model import Device, Health
from accelci.errors import InfrastructureError

CAPTURES = Path(__file__).parents[3] / "shared" / "vendor-output"
pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captured tool output")


def capture(name):
    [path] = CAPTURES.glob(f"*/{name}.txt")
    return path.read_text()


def pids(processes):
    return [process.pid for process in processes]


def query(name, fields):
    """What nvidia-smi would print for our fields. Those that the capture lacks are not available."""
    header, *rows = csv.reader(capture(name).splitlines(), skipinitialspace=True)
    named = [
        {"index": str(n), **dict(zip([h.split()[0] for h in header], row, strict=True))}
        for n, row in enumerate(rows)
    ]
    return "\n".join(", ".join(row.get(field, "[N/A]") for field in fields.split(",")) for row in named)


@pytest.mark.parametrize(
    ("name", "model", "memory", "healths", "busy"),
    [
        ("310P3-v23.0-busy-1dev", "310P3", 21527, ["OK"], [[3052065, 3048675, 3035430]]),
        ("A3-v25.2-busy-4dev", "Ascend910", 65536, ["OK"] * 4, [[], [], [], [990711]]),
        ("910B3-v24.1-8dev", "910B3", 65536, ["OK"] * 8, [[]] * 8),
        ("910B2C-v23.0-2dev", "910B2C", 65536, ["OK"] * 2, [[]] * 2),
        ("910B4-v26.0-1dev", "910B4", 32768, ["OK"], [[]]),
        ("910A-v22.0-8dev", "910A", 32768, ["OK"] * 8, [[]] * 8),
        ("310-v20.2-4dev", "310", 8192, ["OK"] * 4, [[]] * 4),
        ("310B4-v23.0-1dev", "310B4", 15609, ["Alarm"], [[]]),
    ],
)
def test_npu_info(name, model, memory, healths, busy):
    chips = npu_output.parse_info(capture(f"npu-smi-info-{name}")).values()
    assert {(chip.name, chip.memory_mib) for chip in chips} == {(model, memory)}
    assert [chip.health for chip in chips] == healths
    assert [pids(chip.processes) for chip in chips] == busy


@pytest.mark.parametrize(
    ("name", "cards", "wiring"),
    [
        ("310P3-v23.0-1dev", [1], ""),
        ("310Pduo-8dev", [1, 1, 2, 2, 4, 4, 5, 5], npu.PAIRS),
        ("A3-excerpt-4dev", [0, 0, 1, 1], npu.PAIRS),
        ("910B-8dev", range(8), ""),
        ("910A-8dev", range(8), npu.RINGS_OF_4),
        ("310-v20.2-4dev", [215] * 4, ""),
    ],
)
def test_npu_mapping(name, cards, wiring):
    chips = npu_output.parse_mapping(capture(f"npu-smi-info-m-{name}"))
    assert [(chip.logical_id, chip.place[0]) for chip in chips] == list(enumerate(cards))
    assert {device.wiring for device in npu.describe(chips, {})} == {wiring}


def test_npu_with_warnings_and_a_masked_name():
    chips = npu_output.parse_mapping(capture("npu-smi-info-m-910B-8dev"))
    devices = npu.describe(chips, npu_output.parse_info(capture("npu-smi-info-910A-v24.1-busy-8dev")))
    assert [device.id for device in devices if device.health is Health.DEGRADED] == ["3", "7"]
    assert [(len(device.processes), device.wiring) for device in devices] == [(4, npu.RINGS_OF_4)] * 8


@pytest.mark.parametrize(("name", "busy"), [("busy", [16074, 9083]), ("idle", [])])
def test_mlu(name, busy):
    [card] = mlu.parse_info(capture(f"cnmon-info-j-MLU370-S4-{name}-1dev"))
    assert (card.id, card.name, card.health, card.memory_mib) == ("0", "MLU370-S4", Health.HEALTHY, 23365)
    assert (pids(card.processes), card.unread, card.exclusive) == (busy, (), False)


@pytest.mark.parametrize(
    ("name", "model", "nodes"),
    [
        ("B70-4dev", "Graphics [0xe223]", ["card3", "card4", "card2", "card0"]),
        ("Max1100-2dev", "Data Center GPU Max 1100", ["card1", "card2"]),
        ("0x020a-1dev", "Graphics [0x020a]", [""]),
    ],
)
def test_xpu_discovery(name, model, nodes):
    cards = xpu.parse_discovery(capture(f"xpu-smi-discovery-j-{name}"))
    assert [(int(card.id), Path(card.node).name) for card in cards] == list(enumerate(nodes))
    assert {card.name for card in cards} == {f"Intel(R) {model}"}


def test_xpu_details_and_processes():
    assert xpu.parse_details(capture("xpu-smi-discovery-d0-j-Max1100-1dev"))[:2] == (1, 51522830336 // 2**20)
    processes = xpu.parse_processes(capture("xpu-smi-ps-j-B70-4dev"))
    assert [pids(found) for found in processes.values()] == [[2117215]] * 4
    assert [pids(found) for found in xpu.working(processes).values()] == [[2117215], [], [], []]


@pytest.mark.parametrize(
    ("name", "count", "model", "memory", "uuids"),
    [
        ("MI100-rocm5.7-6dev", 6, "MI100", 32752, 0),
        ("MI100-rocm6.0-4dev", 4, "MI100", 32752, 4),
        ("RX7800XT-rocm6.2-1dev", 1, "Navi 32", 17163091968 // 2**20, 1),
    ],
)
def test_rocm_smi(name, count, model, memory, uuids):
    gpus = rocm_output.parse_rocm_smi(capture(f"rocm-smi-json-{name}"))
    assert len({gpu.key for gpu in gpus}) == len(gpus) == count
    assert all(model in gpu.name and gpu.memory_mib == memory for gpu in gpus)
    assert [len(gpu.uuid) for gpu in gpus if gpu.uuid] == [len("GPU-") + 16] * uuids


def test_amd_smi():
    static = rocm_output.parse_static(capture("amd-smi-static-json-RX6800-excerpt-2dev"))
    assert [(gpu["name"], gpu["memory_mib"]) for gpu in static.values()] == [
        ("AMD Radeon RX 6800", 16368)
    ] * 2
    gpus = rocm_output.parse_list(capture("amd-smi-list-json-MI325X-excerpt-2dev"))
    assert [(gpu.bus_id, gpu.uuid) for gpu in gpus] == [("0000:05:00.0", ""), ("0000:15:00.0", "")]


def test_hl_smi():
    fields = hpu.FIELDS.replace("module_id", "index")  # the capture has no module ids
    cards = hpu.parse_cards(query("hl-smi-query-HL205-8dev", fields))
    assert [(card.name, card.used_mib, card.memory_mib) for card in cards] == [("HL-205", 512, 32768)] * 8
    assert len({card.key for card in cards}) == 8


def test_mthreads_gmi():
    [gpu] = musa.parse_gpus(capture("mthreads-gmi-S80-1dev"))
    assert (gpu.id, gpu.name, gpu.bus_id) == ("0", "MTT S80", "0000:01:00.0")
    assert (gpu.used_mib, gpu.memory_mib, pids(gpu.processes), gpu.unread) == (662, 16384, [1123, 1361], ())


def test_nvidia_smi_on_sixteen_gpus():
    gpus = cuda_output.parse_gpus(query("nvidia-smi-query-gpu-V100-16dev", cuda_output.GPU_FIELDS))
    assert ({gpu.name for gpu in gpus}, len({gpu.key for gpu in gpus})) == ({"Tesla V100-SXM3-32GB"}, 16)
    assert [int(gpu.id) for gpu in gpus if gpu.used_mib > 100] == [1, 4, 7, 8, 12]


@pytest.mark.parametrize(
    ("name", "model", "memory", "listing", "profiles"),
    [
        ("H100mig-1dev", "NVIDIA H100 80GB HBM3", 81559, "H100mig-1dev", 4),
        ("H200mig-1dev", "NVIDIA H200", 143771, "H200mig-5dev", 5),
    ],
)
def test_nvidia_smi_with_mig(name, model, memory, listing, profiles):
    name = f"nvidia-smi-query-gpu-{name}"
    [gpu] = cuda_output.parse_gpus(query(name, cuda_output.GPU_FIELDS))
    assert (gpu.id, gpu.name, gpu.memory_mib, gpu.unread) == ("0", model, memory, ())
    assert cuda_output.parse_field(query(name, cuda_output.MIG_FIELDS)) == {gpu.uuid: "Enabled"}
    state = cuda_output.parse_states(query(name, cuda_output.STATE_FIELDS))[gpu.uuid]
    action = cuda_output.parse_field(query(name, cuda_output.RECOVERY_FIELDS))[gpu.uuid]
    assert cuda_output.with_health(gpu, state.ecc_errors, action).health is Health.HEALTHY
    assert state.compute_mode == "Default"
    slices = cuda_output.parse_slices(capture(f"nvidia-smi-L-{listing}"))
    assert [parent for parent, _, _ in slices] == [gpu.uuid] * profiles
    assert len({uuid for _, _, uuid in slices}) == profiles


def test_compute_instances_keep_their_own_profiles():
    slices = cuda_output.parse_slices(capture("nvidia-smi-L-H200mig-5dev"))
    assert [profile for _, profile, _ in slices[:3]] == ["1c.3g.71gb", "2c.3g.71gb", "2g.35gb"]


def test_processes_on_slices_show_under_their_gpu():
    apps = query("nvidia-smi-compute-apps-H100mig-1dev", cuda_output.PROCESS_FIELDS)
    [(uuid, processes)] = cuda_output.parse_processes(apps).items()
    assert (uuid[:4], pids(processes)) == ("GPU-", [21180, 21181, 21198])


def test_ascend_950():
    chips = npu_output.parse_mapping(capture("npu-smi-info-m-950PR-2dev"))
    good, bad = npu.describe(chips, npu_output.parse_info(capture("npu-smi-info-950PR-v25.7-2dev")))
    assert (good.id, good.name, good.health, good.unread) == ("0", "Ascend 950PR", Health.HEALTHY, ())
    assert (good.used_mib, good.memory_mib, pids(good.processes)) == (8824, 131072, [2066378])
    assert (bad.id, bad.node, bad.health, bad.health_detail) == ("1", "/dev/davinci1", Health.SICK, "Alarm")


def test_amd_smi_metric_and_its_repeated_processes():
    [metric] = rocm_output.parse_metric(capture("amd-smi-metric-json-RX6600-excerpt-1dev")).values()
    assert metric == {"used_mib": 202, "health": Health.HEALTHY, "unread": ()}
    first, second = rocm_output.parse_processes(capture("amd-smi-process-json-R9700-rocm7.2-2dev")).values()
    assert (first, len(first["processes"])) == (second, 4)
    idle = Device(backend="rocm", id="0", key="0", name="", **metric, **first)
    assert pids(readings.with_plausible_processes(idle).processes) == [213534, 213890]  # which hold 0 MiB


@pytest.mark.parametrize(
    ("pattern", "parse"),
    [
        ("mlu/cnmon-[Mm]*", mlu.parse_info),
        ("xpu/xpu-smi-discovery-Max*", xpu.parse_discovery),
        ("rocm/rocm-smi-csv-*", rocm_output.parse_rocm_smi),
        ("rocm/amd-smi-list-unknown-*", rocm_output.parse_list),
    ],
)
def test_a_format_that_accelci_never_asks_for_is_refused(pattern, parse):
    paths = list(CAPTURES.glob(pattern))
    assert paths
    for path in paths:
        with pytest.raises(InfrastructureError, match="printed no device list"):
            tool.Reply("tool", path.read_text()).listing(parse)


@pytest.mark.parametrize(
    ("name", "parse", "pairs", "kinds"),
    [
        ("npu-smi-topo-910B3-8dev", topology.parse_matrix, 28, {"HCCS"}),
        ("nvidia-smi-topo-A800-8dev", topology.parse_matrix, 28, {"NV8"}),
        ("nvidia-smi-topo-H100mig-1dev", topology.parse_matrix, 0, set()),
        ("xpu-smi-topology-B70-4dev", topology.parse_matrix, 6, {"NODE"}),
        ("xpu-smi-topology-twotile-2dev", topology.parse_matrix, 6, {"MDF", "XL*", "XL16"}),
        ("amd-smi-topology-json-unknown-2dev", rocm_output.parse_amd_topology, 1, {"PCIE"}),
        ("rocm-smi-json-MI100-rocm5.7-6dev", rocm_output.parse_rocm_topology, 15, {"PCIE"}),
    ],
)
def test_topology(name, parse, pairs, kinds):
    links = parse(capture(name))
    assert (len(set(map(frozenset, links))), set(links.values())) == (pairs, kinds)
    assert all(map(topology.score, kinds))
