"""Cambricon MLUs, through cnmon."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Process
from accelci.backends.parsing import bus_id, is_answer, json_document, mebibytes, number, odd_value
from accelci.backends.readings import with_unread
from accelci.backends.vendor import Vendor
from accelci.worker.masks import mask_in_force
from accelci.worker.registry import STACKS

# What Cambricon's device plug-in hands over beside a card's main file. Each product has only some.
_CHANNELS = ("cambricon_ipcm", "cambr-msgq:", "cambr-rpc:", "cmsg_ctrl", "commu")


class Mlu(Vendor):
    """The backend for Cambricon MLUs."""

    stack = STACKS["mlu"]
    tools = ("cnmon",)
    kubernetes_resource = "cambricon.com/mlu"

    def discover(self, env: Environment) -> list[Device]:
        # cnmon writes its answer to a file in the working directory.
        with tempfile.TemporaryDirectory(prefix="accelci-cnmon-") as directory:
            [reply] = self.ask(env, "info -j", cwd=directory)
            if (answer := Path(directory, "cnmon_info.json")).is_file():
                reply = replace(reply, output=answer.read_text(errors="replace"))
        cards = masks.numbered(reply.listing(parse_info))
        mask = mask_in_force(env, self.stack.lists)
        return masks.select(mask, lambda entry: _find(entry, cards), cards, repeat="hides all")

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {"CN_VISIBLE_DEVICES": masks.device_ids(devices)} if "CN_VISIBLE_DEVICES" in env else {}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        channels = (f"/dev/{name}{device.physical_id}" for device in devices for name in _CHANNELS)
        others = nodes.existing("/dev/cambricon_ctl", "/dev/cambricon_gdr", *channels)
        return Access(nodes=nodes.own(devices) | others, files=self.tool_file(env))


def _find(entry: str, cards: Sequence[Device]) -> Device | None:
    uuid = entry.lower().removeprefix("mlu-")
    by_uuid = (card for card in cards if uuid and card.uuid.lower().removeprefix("mlu-") == uuid)
    return masks.by_index(entry, cards) or next(by_uuid, None)


def parse_info(text: str) -> list[Device]:
    entries = json_document(text)["CnmonInfo"] or []
    return [_card(entry) for entry in sorted(entries, key=lambda entry: int(entry["CardNum"]))]


def _identifier(value: object) -> str:
    """Return a UUID or serial number, or "" for the zeros or N/A that older cards give."""
    text = str(value or "")
    return text if text.strip("0-") and text != "N/A" else ""


def _card(entry: dict[str, Any]) -> Device:
    card = int(entry["CardNum"])
    pci, memory = (entry.get(name) or {} for name in ("PCI", "PhysicalMemUsage"))
    bus = bus_id("{}:{}:{}.{}".format(*map(pci.get, ("DomainID", "Bus", "Device", "Function"))))
    uuid = _identifier(entry.get("UUID"))
    device = Device(
        backend="mlu",
        id=str(card),
        key=f"mlu-{uuid or bus or card}",
        name=str(entry["ProductName"]),
        memory_mib=number(memory.get("Total")),
        used_mib=number(memory.get("Used")),
        exclusive=str(entry.get("ComputeMode")).startswith("Exclusive"),
        processes=tuple(
            Process(int(item["Pid"]), str(item.get("Cmdline", "")), mebibytes(item.get("MLUMemUsage"), 1024))
            for item in entry.get("Process") or ()
        ),
        label=str(card),
        group=_identifier(entry.get("SN")),  # the two cards of an X8 board
        uuid=uuid,
        bus_id=bus,
        node=f"/dev/cambricon_dev{card}",
        physical_id=card,
    )
    odd_sizes = (size for size in map(memory.get, ("Total", "Used")) if not is_answer(size))
    return with_unread(_with_health(device, entry), memory=odd_value("cnmon", *odd_sizes))


def _with_health(card: Device, entry: dict[str, Any]) -> Device:
    state = entry.get("HealthState") or {}
    faults = [
        f"{part.lower()} is {state[part]}"
        for part, good in (("Device", "Good"), ("Driver", "Running"))
        if state.get(part, good) not in (good, "N/A")
    ]
    if entry.get("ComputeMode") == "Prohibited":
        faults.append("its compute mode is Prohibited")
    if faults:
        return replace(card, health=Health.SICK, health_detail=", ".join(faults))
    if state.get("Device") == "Good":
        return replace(card, health=Health.HEALTHY)
    if state.get("Device") == "N/A" or card.name.startswith("MLU2"):
        return replace(card, health_detail="cnmon gives no health for this model")
    return with_unread(card, health=odd_value("cnmon", None))


BACKEND = Mlu()
