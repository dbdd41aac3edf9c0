"""Reads the message, traceback and failing line from an element such as <failure>."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from accelci.report.escaping import shorten
from accelci.results import Failure, FailureKind

MAX_TEXT = 16_000
NO_MESSAGE = "failed with no message"
# The last line of pytest's traceback, a frame of Python's own, or the line that gtest starts with.
_PLACE = re.compile(
    r'^([^\s:]+\.py):(\d+): |^  File "(.+)", line (\d+)|\A([^\s:]+\.\w+):(\d+)$', re.MULTILINE
)
_GTEST_PLACE = re.compile(r"\A(?:[^\s:]+\.[a-z]+:\d+|unknown file)\n")


def read_failure(element: Element, kind: FailureKind = FailureKind.ERROR) -> Failure:
    # Surefire nests the traceback of a rerun.
    detail = shorten((element.findtext("stacktrace") or element.text or "").strip(), MAX_TEXT)
    first_line, last_line = detail.partition("\n")[0], detail.rpartition("\n")[2].removeprefix("E   ")
    if kind is FailureKind.IMPORT:  # its own message is the same for every cause
        message = last_line or message_of(element)
    else:  # Java names the error first, and Python last
        starts_with_error = (error := element.get("type")) and first_line.startswith(error)
        message = message_of(element) or (first_line if starts_with_error else last_line)
    path, line = _failing_line(detail)
    return Failure(
        kind=kind,
        message=message.partition("\n")[0][:1000] or NO_MESSAGE,
        detail=detail,
        path=path,
        line=line,
    )


def message_of(element: Element) -> str:
    """Return the `message` attribute. gtest's starts with a file and line, which are left out."""
    message = element.get("message", "")
    place = _GTEST_PLACE.match(message)
    return " ".join(message[place.end() :].split()) if place else message.strip()


def _failing_line(detail: str) -> tuple[str, int]:
    """Return the last place that the traceback names in the workspace."""
    here = Path.cwd()
    for groups in reversed(_PLACE.findall(detail)):
        name, line = filter(None, groups)
        if "-packages" not in name and (here / name).is_relative_to(here):
            return str((here / name).relative_to(here)), int(line[:9])
    return "", 0
