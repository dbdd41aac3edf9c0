"""Small readers for what vendor tools print."""

import json
import re
from typing import Any

MIB = 2**20
_NOT_OFFERED = re.compile(r"\[?(N/A|Not Supported|Insufficient Permissions)\]?")


def number(value: object) -> int | None:
    """The whole number that a value starts with ("81559 MiB"); None for "N/A" and the like."""
    match = re.match(r"\s*([0-9]+)", str(value))
    return int(match[1]) if match else None


def is_answer(value: object) -> bool:
    """Whether a value is a number, or the tool's way of saying that the device has no such figure."""
    return number(value) is not None or bool(_NOT_OFFERED.fullmatch(str(value).strip()))


def odd_value(tool: str, *values: object) -> str:
    """Say that a tool gave the first of these values, which we cannot interpret. Empty if there is none."""
    if not values:
        return ""
    if values[0] in (None, ""):
        return f"{tool} gives no value"
    return f"{tool} says '{str(values[0])[:60]}', which accelci does not know"


def mebibytes(value: object, unit_bytes: int = 1) -> int | None:
    count = number(value)
    return None if count is None else count * unit_bytes // MIB


def bus_id(value: object) -> str:
    """A PCI address as Linux writes it (0000:3e:00.0), or ""."""
    match = re.fullmatch(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])", str(value).strip().lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else ""


def json_document(text: str) -> Any:
    """The JSON in a tool's output, which may have warnings before and after it."""
    start = re.search(r"^[ \t]*(\{|\[\s*[{\]])", text, re.MULTILINE)
    if not start:
        raise ValueError("no JSON")
    return json.JSONDecoder().raw_decode(text, start.start(1))[0]
