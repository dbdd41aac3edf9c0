"""Passes notes between a sample and its check, as files in the folder that is the sample's first argument."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from accelci.files import write_atomically


def note(stage: str, **facts: Any) -> None:
    """Tell the check that this rank has reached a stage."""
    path = Path(sys.argv[1], f"{stage}.{os.environ.get('RANK', 0)}")
    write_atomically(path, json.dumps({"pid": os.getpid(), **facts}).encode())


def instruction(*names: str) -> tuple[str, Any]:
    """Wait until the check has given one of these instructions, and return it with its value."""
    while True:
        for name in names:
            if (path := Path(sys.argv[1], name)).exists():
                return name, json.loads(path.read_text())
        time.sleep(0.02)
