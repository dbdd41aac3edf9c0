"""How well devices are linked, on one scale for all vendors."""

import re
from collections.abc import Callable, Sequence
from itertools import combinations

from accelci.backends.model import Device

# The tool's word for the link between two devices, by their labels.
LinkKinds = dict[tuple[str, str], str]
Parser = Callable[[str], LinkKinds]

_PCIE = {"SYS": 1, "PCIE": 1, "NODE": 2, "PHB": 3, "PXB": 4, "PIX": 5}
_FABRIC = 20
_SAME_PACKAGE = 60
_SCORES = {
    **_PCIE,
    "XL*": 10,  # Xe Link, by way of another tile
    **dict.fromkeys(["XGMI", "HCCS", "HCCS_SW"], _FABRIC),
    **dict.fromkeys(["MDF", "SIO"], _SAME_PACKAGE),
}
_LABEL = re.compile(r"(?:GPU|NPU|Phy-ID) ?([0-9]+(?:/[0-9]+)?)")
_ANSI = re.compile(r"\x1b\[[0-9;]*m")


def parse_matrix(text: str) -> LinkKinds:
    """Reads the device-by-device table of nvidia-smi, xpu-smi and npu-smi. Devices come before NICs."""
    lines = [line.strip() for line in _ANSI.sub("", text).replace("|", " ").splitlines()]
    header, *rows = [line for line in lines if _LABEL.match(line)]
    columns = _LABEL.findall(header)
    return {
        (label[1], column): kind
        for row in rows
        if (label := _LABEL.match(row))
        for column, kind in zip(columns, row[label.end() :].split(), strict=False)
        if column != label[1]
    }


def score(kind: str) -> int:
    if lanes := re.fullmatch(r"(?:NV|XL)([0-9]{1,2})", kind):
        return _FABRIC + int(lanes[1])
    return _SCORES.get(kind, 0)


def left_out(devices: Sequence[Device], kinds: LinkKinds) -> list[Device]:
    """List the devices that have no link at all in the tool's table."""
    named = {label for pair in kinds for label in pair}
    return [device for device in devices if device.label not in named]


def links(devices: Sequence[Device], kinds: LinkKinds) -> dict[frozenset[str], int]:
    """Score the link between each pair of devices.

    Where the tool names none, sharing a ring, module or board counts as a fast link.
    """
    scores = {
        frozenset((a.key, b.key)): score(kinds.get((a.label, b.label)) or kinds.get((b.label, a.label), ""))
        or (_FABRIC if a.group and a.group == b.group else 0)
        for a, b in combinations(devices, 2)
    }
    return {pair: value for pair, value in scores.items() if value}
