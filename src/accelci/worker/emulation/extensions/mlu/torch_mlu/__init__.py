"""accelci's emulated mlu device, under the name of the vendor's extension."""

import importlib
import runpy
import sys
from pathlib import Path


def _autoload() -> None:
    """torch's entry point. Importing this module does the work, and may be what is importing torch."""


if "accelci" not in sys.modules:  # the test interpreter may have no accelci, or another version
    sys.meta_path.insert(
        0, runpy.run_path(str(Path(__file__).parents[4] / "site/accelci_boot.py"))["HandedIn"]
    )
importlib.import_module("accelci.worker.emulation.extension").install("mlu", sys.modules[__name__])
