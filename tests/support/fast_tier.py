"""`pytest --fast` runs only the tests that start no server, container or program other than git.

No test needs a marker. Most others are known by their fixtures, and the rest skip as they start a program.
"""

import sys
from pathlib import Path

import pytest

SLOW_FIXTURES = {"project", "chromium", "github", "docker_engine", "lender", "simulate", "script_tool"}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="run only the tests that start no process but git")


def pytest_configure(config):
    if config.option.fast:
        config.pluginmanager.register(FastTier())


class FastTier:
    """The plugin that leaves out the other tests. It owns the audit hook, which acts only during a test."""

    def __init__(self):
        self.in_test = False
        sys.addaudithook(self.skip_at_a_new_process)

    def skip_at_a_new_process(self, event, arguments):
        is_start = event == "os.fork" or (event == "subprocess.Popen" and Path(arguments[0]).name != "git")
        if is_start and self.in_test:
            pytest.skip("it starts a process, so it is not in the fast tier")

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if SLOW_FIXTURES & {*item.fixturenames}])
        items[:] = [item for item in items if SLOW_FIXTURES.isdisjoint(item.fixturenames)]

    def pytest_runtest_logstart(self):
        self.in_test = True

    def pytest_runtest_logfinish(self):
        self.in_test = False
