"""The plan step's outputs, kept within what GitHub passes from one job to the next, and read back."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from accelci.errors import UsageError
from accelci.job import JobSpec

# GitHub allows a job 1 MB of outputs, counted as UTF-16. A workflow passes on either `matrix` or
# `matrices`, and a few short outputs.
MAX_MATRIX_BYTES = 990_000


def step_outputs(entries: list[dict[str, Any]], suites: Sequence[str], draft: bool) -> dict[str, str]:
    """Return each output as JSON. `suites` are all of the config's, in its order.

    The entries name their suites if there is room for that, and otherwise hold them packed.
    """
    outputs = _encode(entries, draft)
    if _size(outputs) > MAX_MATRIX_BYTES:
        packed = [entry | {"suites": pack_suites(entry["suites"], suites)} for entry in entries]
        outputs = _encode(packed, draft)
    if _size(outputs) > MAX_MATRIX_BYTES:
        raise UsageError(
            f"The matrix of {len(entries)} jobs takes {_size(outputs):,} bytes, "
            "and GitHub limits a job's outputs to 1 MB.",
            "Use fewer jobs, or shorter axis values, runner labels and lists of secrets.",
        )
    return outputs


def _encode(entries: list[dict[str, Any]], draft: bool) -> dict[str, str]:
    targets = dict.fromkeys(entry["target"] for entry in entries)
    each = {target: {"include": [e for e in entries if e["target"] == target]} for target in targets}
    outputs = {"matrix": {"include": entries}, "matrices": each, "has-jobs": bool(entries), "draft": draft}
    return {name: json.dumps(value, separators=(",", ":")) for name, value in outputs.items()}


def _size(outputs: dict[str, str]) -> int:
    return max(len(text.encode("utf-16-le")) for text in outputs.values())


def pack_suites(chosen: Sequence[str], suites: Sequence[str]) -> str:
    """Return a hexadecimal number in which bit N is set if the config's Nth suite is chosen."""
    wanted = set(chosen)
    return f"{sum(1 << index for index, name in enumerate(suites) if name in wanted):#x}"


def parse_job(text: str, suites: Sequence[str]) -> JobSpec:
    """Read a matrix entry, whose `suites` is a list of names or what `pack_suites` made of the config's."""
    try:
        entry = msgspec.json.decode(text, type=dict[str, Any])
        if isinstance(entry.get("suites"), str) and entry["suites"].startswith("0x"):
            entry["suites"] = _unpack_suites(entry["suites"], suites)
        return msgspec.convert(entry, JobSpec)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(
            f"--job is not a matrix entry: {error}.", "Take one from `accelci plan --json`."
        ) from error


def _unpack_suites(packed: str, suites: Sequence[str]) -> list[str]:
    bits = int(packed, 16)
    if bits >> len(suites):
        raise ValueError("it selects a suite that the config does not have")
    return [name for index, name in enumerate(suites) if bits >> index & 1]
