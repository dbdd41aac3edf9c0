"""Loads torch, and notes the versions of the software. Starts no device."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import sys

from accelci.doctor.samples.notes import note


def main(modules: list[str]) -> None:
    if importlib.util.find_spec("torch") is None:
        note("loaded", versions={})
        return
    found = {"python": platform.python_version()}
    for name in ["torch", *modules, *["pytest"] * bool(importlib.util.find_spec("pytest"))]:
        found[name] = getattr(importlib.import_module(name), "__version__", "unknown")
    found |= {name: getattr(sys.modules["torch"].version, name, "") for name in ("cuda", "hip", "xpu")}
    note("loaded", versions={name: str(version) for name, version in found.items() if version})


if __name__ == "__main__":
    main(sys.argv[2:])
