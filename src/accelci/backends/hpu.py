"""Intel Gaudi, through hl-smi. Masks take a card's module id, its place on the board, and not its index."""

from collections.abc import Sequence
from pathlib import Path

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment
from accelci.backends.parsing import bus_id, is_answer, number, odd_value
from accelci.backends.readings import with_unread
from accelci.backends.vendor import Vendor
from accelci.worker.registry import STACKS

FIELDS = "index,module_id,name,uuid,bus_id,memory.total,memory.used"
# The one module that a process opens. Without it, a process that chooses no device takes any free one.
_MODULE = "HLS_MODULE_ID"


class Hpu(Vendor):
    """The backend for Intel Gaudi cards."""

    stack = STACKS["hpu"]
    tools = ("hl-smi",)
    kubernetes_resource = "habana.ai/gaudi"

    def discover(self, env: Environment) -> list[Device]:
        [reply] = self.ask(env, f"-Q {FIELDS} -f csv,noheader,nounits")
        cards = {card.id: card for card in reply.listing(parse_cards)}
        mask = env.get("HABANA_VISIBLE_MODULES")
        visible = masks.select(mask, cards.get, list(cards.values()), repeat="ends the list")
        return [card for card in visible if card.id == env.get(_MODULE, card.id)]

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {_MODULE: devices[0].id if len(devices) == 1 else None}

    def legal_sets(self, devices: Sequence[Device]) -> tuple[tuple[str, ...], ...]:
        """List the sets of cards that may work together.

        Those are one card, an aligned 2 or 4, and the whole inherited set, which is trusted because someone
        chose it.
        """
        sets = [
            members
            for size in (1, 2, 4)
            for block in {int(device.id) // size for device in devices}
            if len(members := [device for device in devices if int(device.id) // size == block]) == size
        ]
        return tuple(dict.fromkeys(tuple(device.key for device in group) for group in (*sets, devices)))

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        files = nodes.own(devices)
        for device in devices:
            # Even a lone card starts the collective library, which opens the card's own network ports.
            ports = Path("/sys/bus/pci/devices", device.bus_id).glob("infiniband_verbs/uverbs*")
            files |= nodes.required(f"/dev/accel/accel_controlD{device.physical_id}")
            files |= nodes.existing(*(f"/dev/infiniband/{port.name}" for port in ports))
        return Access(nodes=files)

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        return list(devices)


def parse_cards(text: str) -> list[Device]:
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    cards = [_card(*row) for row in rows if row[0].isdigit()]
    if not cards:
        raise ValueError("no rows")
    return sorted(cards, key=lambda card: int(card.id))


def _card(index: str, module: str, name: str, uuid: str, bus: str, total: str, used: str) -> Device:
    card = Device(
        backend="hpu",
        id=str(int(module)),
        key=f"hpu-{bus_id(bus) or uuid}",
        name=name,
        memory_mib=number(total),
        used_mib=number(used),
        health_detail="accelci has no health query for hl-smi",
        uuid=uuid,
        bus_id=bus_id(bus),
        node=f"/dev/accel/accel{index}",
        physical_id=int(index),
    )
    return with_unread(
        card, memory=odd_value("hl-smi", *(size for size in (total, used) if not is_answer(size)))
    )


BACKEND = Hpu()
