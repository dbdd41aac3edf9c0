"""Reads what npu-smi prints."""

import re
from itertools import pairwise
from typing import NamedTuple

from accelci.backends.model import Process
from accelci.backends.parsing import bus_id, number

Place = tuple[int, int]  # NPU ID, chip


class Chip(NamedTuple):
    """One chip's ids, from `npu-smi info -m`."""

    place: Place
    logical_id: int
    physical_id: int | None
    name: str


class ChipInfo(NamedTuple):
    """One chip's health and memory, from `npu-smi info`."""

    name: str = ""
    health: str = ""
    bus_id: str = ""
    physical_id: int | None = None
    used_mib: int | None = None
    memory_mib: int | None = None
    ddr_and_hbm: bool = False  # only the first generation of 910 has both
    processes: tuple[Process, ...] | None = ()  # None if their table cannot be read


def parse_mapping(text: str) -> list[Chip]:
    """Parse `npu-smi info -m`, whose columns vary by product."""
    lines = text.splitlines()
    start = [line.strip().startswith("NPU ID") for line in lines].index(True)
    columns = re.split(r"\s{2,}|\t", lines[start].strip())
    chips = []
    for line in lines[start + 1 :]:
        row = dict(zip(columns, line.split(maxsplit=len(columns) - 1), strict=False))
        logical = row.get("Chip Logic ID", row.get("NPU ID", ""))
        name = row.get("Chip Name", "").strip()
        if logical.isdigit() and name.lower() != "mcu":
            place = int(row["NPU ID"]), int(row.get("Chip ID", 0))
            chips.append(Chip(place, int(logical), number(row.get("Chip Phy-ID")), name))
    return chips


def parse_info(text: str) -> dict[Place, ChipInfo]:
    """Parse `npu-smi info`: two lines for each chip, then perhaps a table of processes."""
    chips, _, rest = text.partition("Process id")
    # The 950 gives the NPU ID a column of its own, and prints no chip number.
    rows = _rows_of_950(chips) if re.search(r"NPU ID *\|", chips) else _numbered_rows(chips)
    statuses = dict(_status(upper, lower) for upper, lower in zip(rows[::2], rows[1::2], strict=True))
    if not statuses:
        raise ValueError("no chips")
    processes = _processes(rest)
    return {
        place: status._replace(processes=None if processes is None else tuple(processes.get(place, ())))
        for place, status in statuses.items()
    }


def _processes(table: str) -> dict[Place, list[Process]] | None:
    """Parse the table of processes.

    An unknown layout gives None, so that the chips' health can still be read.
    """
    found: dict[Place, list[Process]] = {}
    for row in _numbered_rows(table):
        place = re.fullmatch(r"([0-9]{1,9})(?: +([0-9]{1,9}))?", row[0])
        if not place or len(row) < 4 or not re.fullmatch(r"[0-9]{1,10}", row[1]):
            return None
        process = Process(int(row[1]), row[2], number(row[3]))
        found.setdefault((int(place[1]), int(place[2] or 0)), []).append(process)
    return found


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def _numbered_rows(table: str) -> list[list[str]]:
    return [_cells(line) for line in table.splitlines() if re.match(r"\s*\|\s*[0-9]", line)]


def _rows_of_950(table: str) -> list[list[str]]:
    """Return the rows as the other products lay them out."""
    rows = []
    for upper, lower in pairwise(map(_cells, table.splitlines())):
        if upper[0].isdigit():
            rows += [[" ".join(upper[:2]), *upper[2:]], ["0", *lower[2:]]]
    return rows


def _status(upper: list[str], lower: list[str]) -> tuple[Place, ChipInfo]:
    card, *name = upper[0].split()
    chip, *device = lower[0].split()
    pools = [(int(used), int(total)) for used, total in re.findall(r"([0-9]+)\s*/\s*([0-9]+)", lower[-1])]
    pools = [pool for pool in pools if pool[1]]
    used, total = pools[-1] if pools else (None, None)  # HBM comes last
    # Cards with one chip print no device column: their NPU ID is the physical id.
    physical = number(device[0] if device else card)
    status = ChipInfo(" ".join(name), upper[1], bus_id(lower[1]), physical, used, total, len(pools) > 1)
    return (int(card), int(chip)), status
