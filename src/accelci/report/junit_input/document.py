"""Parses a JUnit file into a tree, within fixed limits."""

import re
from pathlib import Path
from xml.etree import ElementTree

MAX_JUNIT_BYTES = 64 * 2**20
MAX_DEPTH = 64
MAX_ELEMENTS = 1_000_000
SUITE_TAGS = ("testsuites", "testsuite")
# Launchers copy output into their files as it is, and XML allows no control characters, even escaped.
_CONTROL = re.compile(
    rb"\x1b\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(x0*1b|0*27);\[[0-9;]*m"
    rb"|&#(x0*(1[0-9a-f]|[0-8bcef])|0*(1[124-9]|2[0-9]|3[01]|[0-8]));",
    re.IGNORECASE,
)


class _Builder(ElementTree.TreeBuilder):
    """Builds the tree and enforces the limits.

    Names lose their namespace and letter case, or a <Failure> would be read as a pass.
    """

    _depth = _elements = 0

    def start(self, tag: str, attributes: dict[str, str]) -> ElementTree.Element:
        self._depth += 1
        self._elements += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH}")
        if self._elements > MAX_ELEMENTS:
            raise ValueError(f"it has over {MAX_ELEMENTS:,} elements")
        plain = {name.lower(): value for name, value in attributes.items()}
        return super().start(tag.rpartition("}")[2].lower(), plain)

    def end(self, tag: str) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)

    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE")


def parse(path: Path) -> ElementTree.Element:
    """Return the root element. Raises OSError or ValueError, with the cause."""
    with path.open("rb") as file:
        data = file.read(MAX_JUNIT_BYTES + 1)
    if len(data) > MAX_JUNIT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_JUNIT_BYTES >> 20} MiB")
    if b"\0" not in data[:4]:  # in UTF-16, these bytes are parts of other characters
        data = _CONTROL.sub(b"", data).lstrip()
    try:
        root = ElementTree.fromstring(data, ElementTree.XMLParser(target=_Builder()))
    except (LookupError, ElementTree.ParseError) as error:
        raise ValueError(error) from error
    if root.tag not in SUITE_TAGS:
        raise ValueError(f"it starts with <{root.tag}>")
    return root


def is_junit(path: Path) -> bool:
    """Whether a file starts like JUnit XML, or was cut short before that shows.

    Folders hold other XML too.
    """
    try:
        with path.open("rb") as file:
            start = file.read(4096).replace(b"\0", b"")  # UTF-16 pads each letter with one
    except OSError:
        return True
    return b"<testsuite" in start.lower() or not re.search(rb"<[^?!][^>]*>", start)
