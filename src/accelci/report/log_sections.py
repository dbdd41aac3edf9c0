"""Reads the end of a rank's log for the HTML report, and splits it by test."""

import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from accelci.report.text import printable
from accelci.results import LOG_HEADING, LOG_MARK

_TITLE_BYTES = 4096
_HEADING = re.compile(f"^{LOG_HEADING}(.+)\n", re.MULTILINE)


class Section(NamedTuple):
    """What a rank printed during one test."""

    test: str  # empty for output that precedes the first test
    text: str


class LogEnd(NamedTuple):
    """The last part of a log."""

    data: bytes
    skipped: int  # the number of bytes of output that precede it

    @property
    def is_empty(self) -> bool:
        return not self.skipped and not self.data.strip()

    def sections(self, tests: Container[str]) -> list[Section]:
        """Split it at the headings that name one of `tests`. A test may print similar lines itself."""
        text = printable(self.data.decode(errors="replace"))
        found, test, start = [], "", 0
        for heading in _HEADING.finditer(text):
            if heading[1] in tests:
                found.append(Section(test, text[start : heading.start()].strip("\n")))
                test, start = heading[1], heading.end()
        found.append(Section(test, text[start:].strip("\n")))
        return [section for section in found if section.text]


def read_end(folder: Path, name: str, limit: int) -> LogEnd | None:
    """Read the last `limit` bytes, without the title line. Return None if `folder` has no such file."""
    try:
        path = (folder / name).resolve()
        # A fork writes the results, so a log's name must not lead out of their folder.
        if not path.is_relative_to(folder.resolve()) or not path.is_file():
            return None
        with path.open("rb") as file:
            title = file.readline(_TITLE_BYTES)
            start = len(title) if title.startswith(LOG_MARK) else 0
            skipped = max(path.stat().st_size - start - limit, 0)
            file.seek(start + skipped)
            return LogEnd(file.read(limit), skipped)
    except (OSError, ValueError):
        return None
