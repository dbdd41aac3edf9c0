"""Parses the variables that hide devices, for the tool and the test interpreter alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

SYCL_SELECTOR = "ONEAPI_DEVICE_SELECTOR"
# The backends of a SYCL selector that accept, and that discard, torch's devices: it uses only Level Zero.
SYCL_ACCEPTS = ("level_zero", "*")
SYCL_DISCARDS = ("!level_zero", "!*")


def mask_in_force(env: Mapping[str, str], variables: Iterable[str]) -> str | None:
    """Return the value of the first variable that is set. An empty one is set."""
    return next((env[name] for name in variables if name in env), None)


def split_mask(mask: str, *, trim: bool = True) -> list[str]:
    """Return a mask's entries, in order. Some runtimes do not trim the spaces around them."""
    return [entry.strip() if trim else entry for entry in mask.split(",")] if mask else []


def parse_index(entry: str) -> int | None:
    """Return the number that an entry is, or None for a UUID or anything else."""
    return int(entry) if re.fullmatch(r"[0-9]{1,9}", entry) else None


def selector_terms(selector: str) -> list[tuple[str, list[str]]]:
    """Return each backend and its entries, from a SYCL selector such as `level_zero:0,1;!opencl:*`."""
    terms = (term.strip().partition(":") for term in selector.lower().split(";") if term.strip())
    return [(backend, split_mask(devices.replace("gpu", "*"))) for backend, _, devices in terms]


def selector_entries(selector: str, backends: tuple[str, ...]) -> list[str]:
    """Return the entries that a SYCL selector lists for any of these backends."""
    return [
        entry for backend, entries in selector_terms(selector) if backend in backends for entry in entries
    ]
