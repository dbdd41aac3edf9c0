"""Gives tests under plain `pytest` the folder for artifacts that `accelci run` would."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

_VARIABLE = "ACCELCI_ARTIFACTS"


def name_folder(config: pytest.Config) -> None:
    """Set the variable for this session, unless accelci or the user has."""
    if os.environ.get(_VARIABLE):
        return
    folder = None
    with contextlib.suppress(AttributeError, OSError):  # pytest's cache is switched off, or read-only
        folder = config.cache.mkdir("accelci-artifacts")
    temporary = None if folder else Path(tempfile.mkdtemp(prefix="pytest-accelci-artifacts-"))
    os.environ[_VARIABLE] = str(folder or temporary)

    def undo() -> None:
        os.environ.pop(_VARIABLE, None)
        if temporary:
            with contextlib.suppress(OSError):  # it stays if a test has written to it
                temporary.rmdir()

    config.add_cleanup(undo)
