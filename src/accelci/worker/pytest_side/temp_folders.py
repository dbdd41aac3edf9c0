"""Gives each pytest process a base folder for `tmp_path` that no other process clears."""

from __future__ import annotations

import fcntl
import hashlib
from argparse import Namespace
from pathlib import Path

import pytest

from accelci.worker.protocol import RunPytest
from accelci.worker.pytest_side import compat
from accelci.worker.pytest_side.xdist import StandIn


class TempFolders:
    """The plugin that chooses the base folder when it is first needed. It owns this process's claim to it."""

    def __init__(self, task: RunPytest, xdist: StandIn, rank: int) -> None:
        self._task = task
        self._xdist = xdist
        self._rank = rank
        self._given: str | None = None

    def read_options(self, config: pytest.Config, options: Namespace) -> None:
        self._given = options.basetemp

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        task = self._task
        if self._given:
            config.option.basetemp = self._given
            root = config.invocation_params.dir / self._given
            compat.choose_base_temp_late(config, lambda: self._under_given(root.resolve()))
        elif task.worker and self._xdist.is_worker:
            compat.choose_base_temp_late(config, lambda: self._new_folder(Path(task.suite_scratch, "tmp")))

    def _under_given(self, root: Path) -> Path:
        """Return a base folder under the user's `--basetemp`, which is cleared once per job.

        The process that clears it uses `root` itself, unless it is a rank or a worker.
        """
        name = hashlib.sha256(bytes(root)).hexdigest()[:16]
        with Path(self._task.scratch).with_name(f"basetemp-{name}").open("a+b") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            is_first = self._task.owns_basetemp and not record.seek(0, 2)
            if is_first:
                compat.clear_folder(root)
                record.write(b"cleared")
        is_plain = not self._task.in_gang and not self._xdist.is_worker
        return root if is_first and is_plain else self._new_folder(root)

    def _new_folder(self, root: Path) -> Path:
        """Make a folder with xdist's name for it. Its workers share files through `root`."""
        task = self._task
        if task.worker and self._xdist.is_worker:
            name = f"popen-gw{task.worker.number}"
        elif task.as_worker:
            name = f"popen-gw{self._rank}"
        else:
            name = f"rank{self._rank}" if task.in_gang else "process"
        number = Path(task.scratch).name
        for folder in (root / name, root / f"{name}-{number}"):
            try:
                folder.mkdir(0o700, parents=True)
            except FileExistsError:  # an earlier gang's
                continue
            break
        return folder.resolve()
