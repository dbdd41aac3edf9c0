"""The files through which the stand-ins for pytest-xdist's workers and for its controller talk."""

from __future__ import annotations

import marshal
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.02
# The endings of the files from a worker, to it, and from it as it ends. Its process's name comes before the
# dot.
REQUEST, ANSWER, OUTPUT = "request", "answer", "output"
# From the supervisor: the final number of results, and a sign that the controller has exited.
FINISH, GONE = "all.finish", "all.gone"
# From the controller, before its first answer: the variables that it has changed.
VARIABLES = "all.variables"


class ControllerFiles:
    """One suite's folder of messages. They hold built-in types only, as xdist's do."""

    def __init__(self, suite_scratch: Path) -> None:
        self.folder = suite_scratch / "controller"

    def write(self, name: str, value: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{name}.draft"
        draft.write_bytes(marshal.dumps(value))
        draft.replace(self.folder / name)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def read(self, name: str) -> Any:
        return marshal.loads((self.folder / name).read_bytes())

    def workers(self) -> set[str]:
        """Name the processes that have asked for a controller."""
        return {path.stem for path in self.folder.glob(f"*.{REQUEST}")}
