"""Cambricon MLUs, through cnmon."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Process
from accelci.backends.parsing import bus_id, json_document, mebibytes, number
from accelci.backends.vendor import Vendor
from accelci.worker.masks import mask_in_force
from accelci.worker.registry import STACKS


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
        channels = (f"/dev/cambricon_ipcm{device.physical_id}" for device in devices)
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
    """Older cards give zeros or N/A for a UUID or serial number."""
    text = str(value or "")
    return text if text.strip("0-") and text != "N/A" else ""


def _card(entry: dict[str, Any]) -> Device:
    card = int(entry["CardNum"])
    pci, memory, state = (entry.get(name) or {} for name in ("PCI", "PhysicalMemUsage", "HealthState"))
    bus = bus_id("{}:{}:{}.{}".format(*map(pci.get, ("DomainID", "Bus", "Device", "Function"))))
    uuid = _identifier(entry.get("UUID"))
    faults = [
        f"{part.lower()} is {state[part]}"
        for part, good in (("Device", "Good"), ("Driver", "Running"))
        if state.get(part, good) not in (good, "N/A")
    ]
    return Device(
        backend="mlu",
        id=str(card),
        key=f"mlu-{uuid or bus or card}",
        name=str(entry["ProductName"]),
        memory_mib=number(memory.get("Total")),
        used_mib=number(memory.get("Used")),
        health=Health.SICK if faults else Health.HEALTHY if state.get("Device") == "Good" else Health.UNKNOWN,
        health_detail=", ".join(faults),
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


BACKEND = Mlu()
