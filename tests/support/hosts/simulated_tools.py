"""Fake vendor tools, which print a simulated host's state in each vendor's formats."""

import json
import os
import sys
import time

import simulated_host
from simulated_masks import card_uuid, cards, is_slice, resolve, uuid

MEMORY_MIB = 65536
_HEALTH_WORDS = {"ok": "OK", "warning": "Warning", "sick": "Critical", "odd": "Throttled"}


def main(arguments):
    state = simulated_host.read()
    if log := state["faults"]["tool_log"]:
        with open(log, "a") as file:  # noqa: PTH123
            file.write(" ".join(arguments) + "\n")
    time.sleep(state["faults"]["tool_seconds"])
    if state["tool"] == "hang":
        time.sleep(600)
    word, how = state["faults"]["bad_query"] or (None, None)
    if word and word in " ".join(arguments) + "$":
        state["tool"] = how
    if state["tool"] == "nothing":
        return
    if state["tool"] == "omit":
        state["devices"].pop(0 if state["backend"] == "rocm" else -1)
    if state["tool"] == "exit":
        _fail("Failed to initialize: Driver/library version mismatch", 18)
    if state["tool"] == "garbage":
        sys.stdout.buffer.write(b"\xff\xfe{[ Segmentation \x00 fault\n")
        return
    tools = {"cuda": nvidia_smi, "rocm": amd_smi, "xpu": xpu_smi, "npu": npu_smi, "mlu": cnmon}
    tools |= {"hpu": hl_smi, "musa": mthreads_gmi}
    answer = (rocm_smi if state["model"] == "rocm-smi" else tools[state["backend"]])(state, arguments)
    if answer is None:
        _fail(f"Unknown arguments: {arguments}", 2)
    print(answer if isinstance(answer, str) else json.dumps(answer, indent=4))


def _fail(message, code):
    print(message)
    sys.exit(code)


def _bus(device):
    return f"0000:{0x18 + 4 * device['index']:02X}:00.0"


def _used(parts, idle=4):
    return max(idle, sum(int(user["fraction"] * MEMORY_MIB) for part in parts for user in part["users"]))


def _processes(parts):
    return [(u["pid"], int(u["fraction"] * MEMORY_MIB)) for part in parts for u in part["users"] if u["pid"]]


def _health(parts):
    return max((part["health"] for part in parts), key=["ok", "odd", "warning", "sick"].index)


def _matrix(labels, link, same, separator):
    rows = [["", *labels, "CPU Affinity"]]
    for a, label in enumerate(labels):
        rows.append([label, *(same if a == b else link(a, b) for b in range(len(labels))), "0-63"])
    return "\n".join(separator.join(row) for row in rows)


def nvidia_smi(state, arguments):
    gpus = cards(state)
    if not gpus:
        _fail("No devices were found", 6)
    facts = [_nvidia_facts(state, n, gpu) for n, gpu in enumerate(gpus)]
    option, _, fields = arguments[0].partition("=")
    if option == "--query-gpu":
        for field in set(fields.split(",")) - facts[0].keys():
            _fail(f'Field "{field}" is not a valid field to query.', 2)
        return "\n".join(", ".join(str(gpu[field]) for field in fields.split(",")) for gpu in facts)
    if option == "--query-compute-apps":
        apps = [
            {"gpu_uuid": card_uuid(gpu[0]), "pid": pid, "process_name": "python", "used_gpu_memory": mib}
            for gpu in gpus
            for pid, mib in _processes(gpu)
        ]
        return "\n".join(", ".join(str(app[field]) for field in fields.split(",")) for app in apps)
    if option == "-L":
        lines = []
        for n, gpu in enumerate(gpus):
            lines.append(f"GPU {n}: {facts[n]['name']} (UUID: {card_uuid(gpu[0])})")
            for part in gpu if is_slice(state, gpu[0]) else ():
                profile = "1c.2g.20gb" if state["model"] == "some MIG" and part["part"] < 2 else "1g.10gb"
                lines.append(f"  MIG {profile:<12}Device  {part['part']}: (UUID: {uuid(state, part)})")
        return "\n".join(lines)
    if arguments == ["-q", "-x"]:
        entry = "<gpu><uuid>{}</uuid><minor_number>{}</minor_number><mig_devices>{}</mig_devices></gpu>"
        part = "<mig_device><gpu_instance_id>{}</gpu_instance_id><compute_instance_id>0</compute_instance_id>"
        entries = [
            entry.format(
                card_uuid(gpu[0]),
                (gpu[0]["card"] + 2) % 8,  # a GPU's file is not numbered as its index is
                "".join(part.format(7 + d["part"]) + "</mig_device>" for d in gpu if is_slice(state, d)),
            )
            for gpu in gpus
        ]
        head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
        return f"{head}\n<nvidia_smi_log>{''.join(entries)}</nvidia_smi_log>"
    if arguments == ["topo", "-m"]:
        labels = [f"GPU{n}" for n in range(len(gpus))]
        return "\x1b[4m" + _matrix(labels, lambda a, b: "NV12" if a // 4 == b // 4 else "SYS", " X ", "\t")
    return None


def _nvidia_facts(state, n, gpu):
    sick = _health(gpu) == "sick"
    facts = {
        "index": n,
        "uuid": card_uuid(gpu[0]),
        "name": "NVIDIA T400" if state["model"] == "mixed" and n == 0 else "NVIDIA H100",
        "pci.bus_id": "0000" + _bus(gpu[0]),
        "memory.total": MEMORY_MIB,
        "memory.used": _used(gpu),
        "ecc.errors.uncorrected.volatile.total": 3 if sick else 0,
        "compute_mode": state["faults"]["compute_mode"].replace("Exclusive", "Exclusive_Process"),
        "persistence_mode": "Enabled" if state["faults"]["persistence"] else "Disabled",
    }
    if state["model"] != "old driver":
        facts["mig.mode.current"] = "Enabled" if is_slice(state, gpu[0]) else "Disabled"
        facts["gpu_recovery_action"] = "Reset" if sick else "None"
    return facts


def amd_smi(state, arguments):
    gpus = state["devices"][::-1]  # the tools' order is not the runtime's
    if not gpus:
        _fail("ERROR:root:Unable to detect any GPU devices, check amdgpu version and module status", 255)
    old = state["model"] == "amd-smi 6.2"
    if arguments[0] not in ("list", "static", "metric", "process", "topology") or (old and "-e" in arguments):
        return None
    entries = [{"gpu": n, **_amd_entry(state, gpus, gpu, arguments)} for n, gpu in enumerate(gpus)]
    return {"gpu_data": entries} if arguments[0] in ("static", "metric") and not old else entries


def _amd_entry(state, gpus, gpu, arguments):
    def size(value, unit="MB"):
        return {"value": value, "unit": unit}

    n = gpu["index"]
    listed = {"bdf": _bus(gpu).lower(), "uuid": f"{n:02x}ff74a1-0000-1000-80c2-5be0d3a7", "node_id": n + 2}
    if "-e" in arguments:
        hip_id = state["devices"].index(gpu)
        listed |= {"render": f"renderD{128 + n}", "hip_id": hip_id, "hip_uuid": uuid(state, gpu)}
    ecc = {"total_uncorrectable_count": 2 if gpu["health"] == "sick" else 0}
    if state["model"] == "CPX":  # only a GPU's first partition reports for the whole of it
        whole = [other for other in gpus if other["card"] == gpu["card"]]
        listed |= {"bdf": f"0000:{0x18 + 16 * gpu['card']:02x}:00.{gpu['part']}", "partition_id": gpu["part"]}
        ecc = "N/A" if gpu["part"] else {"total_uncorrectable_count": 2 * (_health(whole) == "sick")}
    totals = {}  # each process is listed on every GPU, with its memory on all of them
    for pid, mib in _processes(gpus):
        totals[pid] = totals.get(pid, 0) + mib
    running = [
        {"name": "python", "pid": pid, "memory_usage": {"vram_mem": size(mib * 2**20, "B")}}
        for pid, mib in totals.items()
    ]
    kinds = ["SELF" if o is gpu else "XGMI" if o["index"] // 4 == n // 4 else "PCIE" for o in gpus]
    return {
        "list": listed,
        "static": {
            "asic": {
                "market_name": "AMD Instinct MI300X",
                "asic_serial": "0x" + uuid(state, gpu)[4:].upper(),
            },
            "vram": {"size": size(MEMORY_MIB)},
        },
        "metric": {
            "mem_usage": {"total_vram": size(MEMORY_MIB), "used_vram": size(_used([gpu], 283))},
            "ecc": ecc,
        },
        "process": {
            "process_list": [{"process_info": info} for info in running or ["No running processes detected"]]
        },
        "topology": {"links": [{"gpu": other, "link_type": kind} for other, kind in enumerate(kinds)]},
    }[arguments[0]]


def rocm_smi(state, arguments):
    gpus = state["devices"][::-1]
    if not gpus:
        return "WARNING: No AMD GPUs specified"
    if "--showpidgpus" in arguments:
        users = [(pid, n) for n, gpu in enumerate(gpus) for pid, _ in _processes([gpu])]
        lines = [f"PID {pid} is using 1 DRM device(s):\n{n} " for pid, n in users]
        return "\n".join(["==== GPUs Indexed by PID ====", *(lines or ["No KFD PIDs currently running"])])
    if "--showtopotype" in arguments:
        name = "(Topology) Link type between DRM devices {} and {}"
        return {"system": {name.format(a, b): "XGMI" for b in range(len(gpus)) for a in range(b)}}
    listing = {
        f"card{n}": {
            "Unique ID": hex(int(uuid(state, gpu)[4:], 16)),
            "PCI Bus": _bus(gpu),
            "VRAM Total Memory (B)": str(MEMORY_MIB * 2**20),
            "VRAM Total Used Memory (B)": str(_used([gpu]) * 2**20),
            "Card Series": "Instinct MI210",
            "Node ID": str(gpu["index"] + 2),
        }
        for n, gpu in enumerate(gpus)
    }
    return "WARNING: AMD GPU device(s) is/are in a low-power state.\n\n" + json.dumps(listing)


def xpu_smi(state, arguments):
    gpus = cards(state)
    if os.environ.get("ZE_AFFINITY_MASK"):  # the tool is itself a Level Zero program
        shown = [parts[0] for parts in resolve(state, os.environ)]
        gpus = [gpu for gpu in gpus if gpu[0]["index"] in shown]
    if arguments == ["discovery", "-j"]:
        return {"device_list": [_xpu_card(state, n, gpu) for n, gpu in enumerate(gpus)]}
    if arguments[:2] == ["discovery", "-d"]:
        gpu = gpus[int(arguments[2])]
        return {
            "number_of_tiles": str(len(gpu)),
            "memory_physical_size_byte": str(len(gpu) * MEMORY_MIB * 2**20),
            "memory_free_size_byte": str((len(gpu) * MEMORY_MIB - _used(gpu)) * 2**20),
        }
    if arguments[0] == "health":
        return {
            "device_list": [
                {
                    "device_id": n,
                    "memory": {"status": _HEALTH_WORDS[_health(gpu)]},
                    "power": {"status": "Unknown"},
                }
                for n, gpu in enumerate(gpus)
            ]
        }
    if arguments[0] == "ps":
        everyone = [(pid, "python") for pid, _ in _processes(state["devices"])]
        everyone.append((os.getpid(), "\0".join(sys.argv) + "\0"))  # itself, by its whole command line
        return {
            "device_util_by_proc_list": [
                {
                    "device_id": n,
                    "process_id": pid,
                    "process_name": name,
                    "mem_size": dict(_processes(gpu)).get(pid, 206 if pid == os.getpid() else 7) * 1024,
                }
                for n, gpu in enumerate(gpus)
                for pid, name in everyone
            ]
        }
    if arguments == ["topology", "-m"]:
        tiles = [(n, tile["part"]) for n, gpu in enumerate(gpus) for tile in gpu]
        labels = [f"GPU {n}/{tile}" for n, tile in tiles]
        return _matrix(labels, lambda a, b: "MDF" if tiles[a][0] == tiles[b][0] else "XL8", "S", " |")
    return None


def _xpu_card(state, n, gpu):
    integrated = state["model"] == "integrated" and gpu[0]["index"] == 0
    name = f"Data Center GPU Max {1550 if state['model'] == 'two-tile' else 1100}"
    return {
        "device_id": n,
        "device_name": f"Intel(R) {'UHD Graphics 770' if integrated else name}",
        "drm_device": f"/dev/dri/card{gpu[0]['card']}",
        "pci_bdf_address": "0000:00:02.0" if integrated else _bus(gpu[0]).lower(),
        "uuid": card_uuid(gpu[0])[4:],
    }


def npu_smi(state, arguments):
    chips, model = state["devices"], state["model"]
    name = {"910B": "910B3", "A3": "Ascend910", "310P Duo": "310P3", "950": "950PR"}.get(model, model)
    if arguments == ["info", "-m"]:
        return _npu_mapping(state, name if model == "A3" else f"Ascend {name}")
    if arguments == ["info", "-t", "topo"] and model == "A3":
        labels = [f"Phy-ID{chip['index']}" for chip in chips]
        return _matrix(labels, lambda a, b: "SIO" if a // 2 == b // 2 else "HCCS_SW", "X", "    ")
    if arguments == ["info", "-t", "topo"] and model == "910B":
        labels = [f"NPU{chip['card']}" for chip in chips]
        return _matrix(labels, lambda a, b: "HCCS" if a // 8 == b // 8 else "PIX", "X", "    ")
    if arguments == ["info", "-t", "topo"]:
        _fail("This device does not support querying topo.", 215)
    if arguments == ["info"] and model == "950":
        return _npu_950_info(chips)
    return _npu_info(chips, model, name) if arguments == ["info"] else None


def _npu_mapping(state, name):
    columns = ["NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name"]
    rows = [columns]
    for card in cards(state):
        rows += [[d["card"], d["part"], state["devices"].index(d), d["index"], name] for d in card]
        if state["model"] not in ("910A", "950"):
            rows.append([card[0]["card"], len(card), "-", "-", "Mcu"])
    absent = {"A3": (), "950": (2, 3)}.get(state["model"], (3,))
    return "\n".join("\t" + "".join(f"{c:<24}" for n, c in enumerate(row) if n not in absent) for row in rows)


def _npu_row(*cells):
    return "| " + " | ".join(f"{cell!s:<22}" for cell in cells) + " |"


def _npu_950_info(chips):
    """The NPU ID has a column of its own, and no row names a chip."""
    row, border = _npu_row, "+" + "=" * 100 + "+"
    lines = [row("NPU ID", "Name", "Health", "Power(W)  Temp(C)"), row("", "", "Bus-Id", "Memory  HBM(MB)")]
    for chip in chips:
        health = _HEALTH_WORDS[chip["health"]].replace("Critical", "Alarm")
        lines += [border, row(chip["card"], "Ascend950PR", health, "250.0    60    0 / 0")]
        lines.append(row("", "", _bus(chip), f"0    0 / 0    {_used([chip], 3100)} / {MEMORY_MIB}"))
    lines += [border, row("NPU ID", "Process id", "Process name", "Process memory"), border]
    lines += [row(chip["card"], pid, "python", mib) for chip in chips for pid, mib in _processes([chip])]
    return "\n".join([*lines, border])


def _npu_info(chips, model, name):
    row, border = _npu_row, "+" + "=" * 100 + "+"
    second = {"A3": "Phy-ID", "310P Duo": "Device"}.get(model, "")
    lines = [
        row("npu-smi 24.1.0", "Version: 24.1.0"),
        row("NPU   Name", "Health", "Power(W)    Temp(C)    Hugepages-Usage(page)"),
        row(f"Chip  {second}", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)"),
    ]
    for chip in chips:
        health = _HEALTH_WORDS[chip["health"]]
        ddr = {"910A": "1500 / 15000", "310P Duo": ""}.get(model, "0    / 0")
        memory = f"0    {ddr}    {_used([chip], 3100):<5}/ {MEMORY_MIB}"
        lines += [
            border,
            row(f"{chip['card']}     {name}", health, "90.5    40    0    / 0"),
            row(f"{chip['part']}     {chip['index'] if second else ''}", _bus(chip), memory),
        ]
    lines += [border, row("NPU     Chip", "Process id", "Process name", "Process memory(MB)"), border]
    for chip in chips:
        running = [row(f"{chip['card']}    {chip['part']}", pid, "", mib) for pid, mib in _processes([chip])]
        lines += running or [row(f"No running processes found in NPU {chip['card']}")]
    return "\n".join([*lines, border])


def hl_smi(state, arguments):
    if not state["devices"]:
        _fail("No devices were found", 1)
    if arguments[::2] != ["-Q", "-f"]:
        return None
    facts = [
        {
            "index": simulated_host.gaudi_index(card),
            "module_id": card["index"],
            "name": state["model"],
            "uuid": f"01P0-HL2080A0-15-T00A00-0{card['index']}-07-04",
            "bus_id": _bus(card).lower(),
            "memory.total": MEMORY_MIB,
            "memory.used": _used([card], 768),
        }
        for card in sorted(state["devices"], key=simulated_host.gaudi_index)
    ]
    return "\n".join(", ".join(str(card[field]) for field in arguments[1].split(",")) for card in facts)


def mthreads_gmi(state, arguments):
    if not state["devices"]:
        _fail("No devices were found", 1)
    rule = "-" * 63
    lines = [rule, "    mthreads-gmi:2.0.0           Driver Version:3.0.0", rule]
    lines.append("ID   Name           |PCIe                |%GPU  Mem")
    for n, gpu in enumerate(state["devices"]):
        lines.append(
            f"{n:<5}{state['model']:<15}|0000{_bus(gpu)}    |0%    {_used([gpu])}MiB({MEMORY_MIB}MiB)"
        )
        lines.append("     Physical       |16x(16x)            |38C   YES")
    lines += [rule, "Processes:", "ID   PID       Process name                         GPU Memory"]
    for n, gpu in enumerate(state["devices"]):
        lines += [f"{n:<5}{pid:<10}{'python train.py':<38}{mib}MiB" for pid, mib in _processes([gpu])]
    return None if arguments else "\n".join([*lines, rule])


def cnmon(state, arguments):
    if arguments != ["info", "-j"]:
        return None
    entries = []
    for n, card in enumerate(state["devices"]):
        entry = {
            "CardNum": n,
            "ProductName": state["model"],
            "UUID": uuid(state, card),
            "ComputeMode": state["faults"]["compute_mode"],
            "SN": f"5521{card['index'] // (2 if state['model'] == 'MLU370-X8' else 1):08}",
            "HealthState": {"Device": "Bad" if card["health"] == "sick" else "Good", "Driver": "Running"},
            "PCI": {"DomainID": "0000", "Bus": _bus(card)[5:7], "Device": "00", "Function": "0"},
            "PhysicalMemUsage": {"Total": MEMORY_MIB, "Used": _used([card], 0)},
            "VirtualMemUsage": {"Total": 1048576, "Used": 10240},
        }
        for pid, mib in _processes([card]):
            entry["Process"] = [{"Pid": pid, "Cmdline": "python", "MLUMemUsage": mib * 1024}]
        entries.append(entry)
    with open("cnmon_info.json", "w") as file:  # noqa: PTH123
        json.dump({"CnmonInfo": entries}, file)
    return ""
