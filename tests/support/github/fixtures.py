import subprocess
import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def github():
    from support.github.server import GitHub

    with GitHub() as server:
        yield server


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def waits(monkeypatch):
    """The sleeps that the code asks for, which are not taken."""
    asked = []
    # `subprocess` sleeps while it waits for git to exit, more often on a loaded machine.
    monkeypatch.setattr(subprocess, "time", SimpleNamespace(**vars(time)))
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked
