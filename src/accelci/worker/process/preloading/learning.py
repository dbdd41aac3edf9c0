"""Learns which of torch's modules a suite's processes import, so that later ones can have them preloaded.

Only torch.compile's modules are preloaded for that reason. Another import may change torch or Python, and a
process that never asks for it would notice.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from pathlib import Path
from types import FrameType

from accelci.worker.site.accelci_watch import SCRATCH_VARIABLE, WARM_VARIABLE
from accelci.worker.unpatched import Real

# torch imports these by itself, for an optimizer or DDP, and they take as long as all the rest of it.
_COMPILER = ("torch._dynamo", "torch._inductor", "torch._functorch")
# A file beside the suites' lists. It has a line `GANG:MODULE` for each import by one of our own ranks.
RANKS_FILE = "imports"
# Importing it freezes torch's backend flags, and most modules beside it import it.
TEST_UTILITIES = "torch.testing._internal.common_utils"


def _can_be_learned(name: str) -> bool:
    return ".".join(name.split(".")[:2]) in _COMPILER


class Learner:
    """Adds this process's imports to the suite's list."""

    def __init__(self, is_rank: bool) -> None:
        self._file = os.environ.get(WARM_VARIABLE, "")
        self._prefix = ""
        if self._file and is_rank:  # tests and their children need quite different modules
            self._file = str(Path(self._file).with_name(RANKS_FILE))
            self._prefix = f"{os.environ[SCRATCH_VARIABLE].rpartition('/')[2]}:"

    def note(self, name: str) -> None:
        """Call as the import of a module begins that was not preloaded."""
        if not self._file or not _can_be_learned(name):
            return
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            importer = frame.f_globals.get("__name__", "") if frame.f_code.co_name == "<module>" else ""
            if importer == "torch" or _can_be_learned(importer):  # it comes with that one
                return
        with contextlib.suppress(OSError):  # the run has ended, or the process has dropped its rights
            fd = Real.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            Real.write(fd, f"{self._prefix}{name}\n".encode())
            Real.close(fd)


def imported_by_several_gangs(folder: Path) -> tuple[str, ...]:
    counts = Counter(line.partition(":")[2] for line in read_learned(str(folder / RANKS_FILE)))
    return tuple(name for name, count in counts.items() if count > 1)


def read_learned(file: str) -> list[str]:
    """Return the lines of a list, in the order of their first appearance."""
    try:
        return list(dict.fromkeys(Path(file).read_text().split()))
    except FileNotFoundError:
        return []
