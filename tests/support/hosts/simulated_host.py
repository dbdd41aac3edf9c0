"""A simulated host's state, in a file that every process reads afresh.

simulated-host set-health INDEX sick|warning|ok
simulated-host occupy INDEX FRACTION [PID]
simulated-host break-tool [exit|hang|garbage]
simulated-host break-link INDEX INDEX
simulated-host recover
simulated-host remove INDEX
"""

# pathlib would double the start-up time of the fake tools.
# ruff: noqa: PTH110, PTH118, PTH120, PTH123

import fcntl
import json
import os
import time

STATE_FILE = "host.json"
# Only the tests' image has this file. It lists the GPUs that NVIDIA's hook was asked for.
CONTAINER_MARK = "/etc/simulated-container"
_HERE = os.path.join(os.path.dirname(__file__), STATE_FILE)


def read(path=_HERE):
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        state = json.load(file)
    if any(hold["pid"] and not _is_alive(hold["pid"]) for hold in state["holds"]):
        _edit(path, _orphan_holds)
        return read(path)
    state["holds"] = [hold for hold in state["holds"] if hold["pid"] or time.time() < hold["until"]]
    for device in state["devices"]:
        device["users"] += [h for h in state["holds"] if h["index"] == device["index"] and h["fraction"]]
    if os.path.exists(CONTAINER_MARK):
        state["devices"] = [device for device in state["devices"] if _handed_over(state, device)]
    return state


def _is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except (OSError, IndexError):
        return False


def _orphan_holds(state):
    """The time counts from the first look, so that on a slow machine too that look finds the hold."""
    state["holds"] = [hold for hold in state["holds"] if hold["pid"] or time.time() < hold["until"]]
    for hold in state["holds"]:
        if hold["pid"] and not _is_alive(hold["pid"]):
            hold.update(pid=None, until=time.time() + hold["seconds"])


def hold(index, pid, seconds, fraction=0, path=_HERE):
    """Hold part of a device's memory, or else its collective library, until `seconds` after `pid` ends."""
    entry = {"index": index, "pid": pid, "seconds": seconds, "fraction": fraction}
    _edit(path, lambda state: state["holds"].append(entry))


def recover():
    """Release at once what ended processes have left."""
    _edit(_HERE, lambda s: s.update(holds=[h for h in s["holds"] if h["pid"]]))


def release_library(pid):
    time.sleep(read()["faults"]["release_seconds"])
    _edit(_HERE, lambda s: s.update(holds=[h for h in s["holds"] if h["pid"] != pid or h["fraction"]]))


def misbehave(faults, path=_HERE):
    _edit(path, lambda state: state["faults"].update(faults))


def _handed_over(state, device):
    """A driver in a container sees the devices whose files it can open, and counts them from 0."""
    if state["backend"] == "cuda":
        from simulated_masks import uuid

        with open(CONTAINER_MARK) as file:
            return uuid(state, device) in file.read().split(",")
    node = {
        "rocm": f"dri/renderD{128 + device['index']}",
        "xpu": f"dri/renderD{128 + device['card']}",
        "npu": f"davinci{device['index'] if state['model'] in ('A3', '310P Duo') else device['card']}",
        "mlu": f"cambricon_dev{device['index']}",
        "hpu": f"accel/accel{gaudi_index(device)}",
        "musa": f"mtgpu.{device['index']}",
    }[state["backend"]]
    return os.access(f"/dev/{node}", os.R_OK | os.W_OK)


def gaudi_index(device):
    """The driver finds the cards in another order than that of their modules."""
    return (device["index"] + 3) % 8


def _edit(path, change):
    with open(path, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        change(state)
        file.seek(0)
        file.write(json.dumps(state))
        file.truncate()


def _device(state, index):
    return {device["index"]: device for device in state["devices"]}[int(index)]


def set_health(index, health, path=_HERE):
    assert health in ("sick", "warning", "odd", "ok"), health
    _edit(path, lambda state: _device(state, index).update(health=health))


def occupy(index, fraction, pid=None, path=_HERE):
    users = [{"fraction": float(fraction), "pid": pid and int(pid)}] if float(fraction) else []
    _edit(path, lambda state: _device(state, index).update(users=users))


def break_tool(how=None, path=_HERE):
    assert how in ("exit", "hang", "garbage", None), how
    _edit(path, lambda state: state.update(tool=how))


def break_link(a, b, path=_HERE):
    _edit(path, lambda state: state["faults"]["bad_links"].append([int(a), int(b)]))


def remove(index, path=_HERE):
    _edit(path, lambda state: state["devices"].remove(_device(state, index)))


def main(arguments):
    commands = {"set-health": set_health, "occupy": occupy, "break-tool": break_tool, "remove": remove}
    commands |= {"break-link": break_link, "recover": recover}
    if not arguments or arguments[0] not in commands:
        raise SystemExit(__doc__)
    commands[arguments[0]](*arguments[1:])
