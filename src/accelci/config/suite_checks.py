"""Checks the suites' `needs` and `artifacts`."""

import graphlib
import posixpath
import re

from accelci.config.document import Document, Location
from accelci.config.model import Config, Suite
from accelci.errors import suggest


def check_needs(config: Config, document: Document) -> None:
    for name, suite in config.suites.items():
        for index, needed in enumerate(suite.needs):
            if needed not in config.suites:
                at = ("suites", name, "needs", index)
                document.fail(at, f"unknown suite '{needed}'.", suggest(needed, config.suites))
    try:
        graphlib.TopologicalSorter({name: suite.needs for name, suite in config.suites.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        document.fail(
            ("suites", cycle[0], "needs"),
            f"these suites wait for each other, so none could start: {' needs '.join(cycle)}.",
            "Remove one of those `needs`.",
        )


def check_artifacts(suite: Suite, at: Location, document: Document) -> None:
    for index, pattern in enumerate(suite.artifacts):
        here, plain = (*at, "artifacts", index), pattern.removeprefix("!")
        path = posixpath.normpath(posixpath.join(suite.working_directory, plain))
        if plain.startswith("~") or path.partition("/")[0] in ("", ".."):
            document.fail(
                here,
                f"'{pattern}' is not a relative path within the workspace.",
                "Have the tests write there, or to the folder in $ACCELCI_ARTIFACTS.",
            )
        if not plain or re.search(r"\$[{A-Za-z_]|\{.*,.*\}|\n", plain):
            document.fail(
                here,
                f"'{pattern}' is not one path or glob.",
                "Give a list, with no variable and no {a,b}. Files in $ACCELCI_ARTIFACTS need no pattern.",
            )
