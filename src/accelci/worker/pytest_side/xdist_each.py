"""pytest-xdist's `--dist=each` runs every test on every worker. Suites use those workers as ranks."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

import pytest


def workers_wanted(options: Namespace) -> int | None:
    """None without `--dist=each`, and 0 if the count is left open."""
    if getattr(options, "dist", None) != "each" or options.distload or options.numprocesses == 0:
        return None
    if options.numprocesses:
        return options.numprocesses if isinstance(options.numprocesses, int) else 0
    counts = (spec.partition("*")[0] for spec in options.tx)
    return sum(int(count) if count.isdigit() else 1 for count in counts)


def pose_as_worker(config: pytest.Config) -> None:
    """For `worker_id` and its like. Plugins must have started by now, or they would look for a controller."""
    vars(config)["workerinput"] = {
        "workerid": os.environ["PYTEST_XDIST_WORKER"],
        "workercount": int(os.environ["PYTEST_XDIST_WORKER_COUNT"]),
        "testrunuid": os.environ["PYTEST_XDIST_TESTRUNUID"],
        "mainargv": sys.argv,
    }
    vars(config)["workeroutput"] = {}
