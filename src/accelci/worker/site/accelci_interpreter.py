"""Describes how this interpreter was started. Only a template with an equal description can replace it."""

from __future__ import annotations

import os
import sys

# Variables that the loader or the interpreter reads as it starts.
START_PREFIXES = (
    *("LD_", "GLIBC", "MALLOC", "LC_", "LANG", "LOCPATH", "TZ", "HOME", "VIRTUAL_ENV", "CONDA", "PYENV"),
    *("PYTHON", "SETUPTOOLS", "COVERAGE_PROCESS"),
)
_SET_IN_EACH_CHILD = ("PYTHONPATH", "PYTHONUNBUFFERED")
# `sitecustomize` fills this in. It stays empty if each process must run start-up code of its own.
description: list[object] = []


def describe(modules: list[str]) -> None:
    """Fill in `description`.

    `modules` are those that Python and the environment's .pth files have imported.
    """
    description[:] = [
        os.path.realpath(sys.executable),
        sys.prefix,
        tuple(sys.flags),
        list(sys.warnoptions),
        hash("accelci"),  # differs where the seed is random
        sorted(modules),
        sorted(
            (name, value)
            for name, value in os.environ.items()
            if name.lstrip("_").startswith(START_PREFIXES) and name not in _SET_IN_EACH_CHILD
        ),
        # Installing or removing a package changes its folder.
        [
            os.stat(entry).st_mtime_ns
            for entry in sys.path
            if entry.endswith("-packages") and os.path.isdir(entry)
        ],
    ]
