"""Reads what nvidia-smi prints."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec.structs import replace

from accelci.backends.model import Device, Health, Process
from accelci.backends.parsing import bus_id, is_answer, number, odd_value
from accelci.backends.readings import with_unread

GPU_FIELDS = "index,uuid,name,pci.bus_id,memory.total,memory.used"
PROCESS_FIELDS = "gpu_uuid,pid,process_name,used_gpu_memory"
STATE_FIELDS = "uuid,ecc.errors.uncorrected.volatile.total,compute_mode,persistence_mode"
# One unknown field fails a whole query, so a field that some drivers lack gets a query of its own.
MIG_FIELDS = "uuid,mig.mode.current"
RECOVERY_FIELDS = "uuid,gpu_recovery_action"
# Jetson's UUID has no `GPU-` prefix.
UUID = re.compile(r"GPU-\w|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LOST = re.compile(r"requires reset|is lost|unknown error|ERR!", re.IGNORECASE)
# Lines that nvidia-smi may print among the rows of any query.
_REMARK = re.compile(r"WARNING|Unable to determine|No running|N/A|Not Supported", re.IGNORECASE)


class State(NamedTuple):
    """A GPU's answers to STATE_FIELDS."""

    ecc_errors: str = ""
    compute_mode: str = ""
    persistence_mode: str = ""


class Minors(NamedTuple):
    """The numbers by which the driver names a GPU's files."""

    gpu: int | None
    slices: list[tuple[int, int]]  # the GPU instance and the compute instance of each, in order


def key_of(uuid: str) -> str:
    return f"cuda-{uuid.replace('/', '-')}"


def with_health(gpu: Device, ecc_errors: str, recovery_action: str) -> Device:
    """Judge a GPU by two answers. One is empty if its query gave none."""
    if lost := _LOST.search(f"{gpu.health_detail} {ecc_errors} {recovery_action}"):
        return replace(gpu, health=Health.SICK, health_detail=f"nvidia-smi says '{lost[0]}'")
    if recovery_action[:1].isalpha() and recovery_action not in ("None", "N/A"):
        return replace(gpu, health=Health.SICK, health_detail=f"needs recovery: {recovery_action}")
    if count := number(ecc_errors):
        return replace(gpu, health=Health.SICK, health_detail=f"uncorrected ECC errors: {count}")
    for answer in (ecc_errors, recovery_action):
        if answer not in ("", "None") and not is_answer(answer):
            return with_unread(gpu, health=odd_value("nvidia-smi", answer))
    if recovery_action == "None" or count == 0:
        return replace(gpu, health=Health.HEALTHY)
    return replace(gpu, health_detail="it reports neither ECC errors nor a recovery action")


def _rows(text: str) -> list[list[str]]:
    """Split the CSV output into rows. nvidia-smi quotes nothing, and prints warnings among the rows."""
    return [[cell.strip() for cell in line.split(",")] for line in text.splitlines() if UUID.search(line)]


def parse_gpus(text: str) -> list[Device]:
    gpus = [
        with_unread(
            Device(
                backend="cuda",
                id=index,
                key=key_of(uuid),
                name=", ".join(name),
                memory_mib=number(total),
                used_mib=number(used),
                health_detail=used if _LOST.search(used) else "",
                label=index,
                uuid=uuid,
                bus_id=bus_id(bus),
                physical_id=int(index),
            ),
            memory=odd_value("nvidia-smi", *(size for size in (total, used) if not is_answer(size))),
        )
        for index, uuid, *name, bus, total, used in (row for row in _rows(text) if row[0].isdigit())
    ]
    if not gpus:
        raise ValueError("no rows")
    return sorted(gpus, key=lambda gpu: int(gpu.id))


def _columns(text: str, count: int) -> dict[str, list[str]]:
    """Return the `count` answers that follow each UUID."""
    found = {uuid: cells for uuid, *cells in _rows(text) if len(cells) == count and all(cells)}
    if not found:
        raise ValueError("no rows")
    return found


def parse_field(text: str) -> dict[str, str]:
    return {uuid: value for uuid, (value,) in _columns(text, 1).items()}


def parse_states(text: str) -> dict[str, State]:
    return {uuid: State(*cells) for uuid, cells in _columns(text, len(State._fields)).items()}


def parse_processes(text: str) -> dict[str, list[Process]]:
    processes: dict[str, list[Process]] = {}
    for line in filter(str.strip, text.splitlines()):
        row = [cell.strip() for cell in line.split(",")]
        if len(row) > 3 and UUID.match(row[0]) and row[1].isdigit():
            uuid, pid, *name, memory = row
            processes.setdefault(uuid, []).append(Process(int(pid), ",".join(name), number(memory)))
        elif not _REMARK.search(line):
            raise ValueError("not a process")
    return processes


def parse_slices(text: str) -> list[tuple[str, str, str]]:
    """The parent's UUID, the profile and the UUID of each MIG slice in `nvidia-smi -L`."""
    slices = []
    parent = ""
    for line in text.splitlines():
        if gpu := re.match(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            parent = gpu[1]
        elif part := re.match(r"\s+MIG (\S+) .*\(UUID: (\S+)\)", line):
            slices.append((parent, part[1], part[2]))
    if not parent:
        raise ValueError("no GPUs")
    return slices


def parse_minors(text: str) -> list[tuple[str, Minors]]:
    """Read each GPU's UUID and minor numbers from `nvidia-smi -q -x`.

    A GPU's file is not numbered by its index.
    """
    end = "</nvidia_smi_log>"
    try:
        log = ElementTree.fromstring(text[text.index("<nvidia_smi_log") : text.index(end)] + end)
    except ElementTree.ParseError as error:
        raise ValueError("not XML") from error
    return [
        (
            gpu.findtext("uuid", ""),
            Minors(
                number(gpu.findtext("minor_number")),
                [
                    (int(part.findtext("gpu_instance_id", "")), int(part.findtext("compute_instance_id", "")))
                    for part in gpu.iter("mig_device")
                ],
            ),
        )
        for gpu in log.findall("gpu")
    ]
