"""Walks a JUnit file's suites: their tests, their own errors and output, and their totals."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from accelci.report.junit_input.document import SUITE_TAGS
from accelci.report.junit_input.failures import MAX_TEXT, read_failure
from accelci.report.junit_input.testcases import FAILURE_TAGS, FLAKY_TAGS, RERUN_TAGS, Meaning, interpret
from accelci.results import CaseKind, Failure, FailureKind, Outcome

_OUTPUT_TAGS = ("system-out", "system-err")
_SHARED_OUTPUT_COPIES = 10  # a suite's output goes to its first failures only, to keep results small
_TIMESTAMP = re.compile(r"-[0-9]{14}$")  # unittest-xml-reporting adds one to each suite's name


class Entry(NamedTuple):
    """One result in a file. A test can have several, such as a failure and its teardown's."""

    name: str
    suites: str  # the names of the suites around it, outermost first
    meaning: Meaning
    duration: float = 0.0
    output: str = ""


class Entries:
    """Walks one file's tree, and owns the entries found so far."""

    def __init__(self, root: Element, path: Path) -> None:
        self._root = root
        self._path = path
        self._entries: list[Entry] = []
        self._counted_in_siblings: list[Element] = []
        self._is_contradictory = False
        shown = self._visit(root, ())
        for suite in self._counted_in_siblings:
            self._check_totals(suite, shown)

    def __iter__(self) -> Iterator[Entry]:
        """Yield the entries. A name that several suites use gets its suite in brackets."""
        places: dict[str, set[str]] = defaultdict(set)
        for entry in self._entries:
            places[entry.name].add(entry.suites)
        for entry in self._entries:
            is_shared = len(places[entry.name]) > 1 and entry.suites
            yield entry._replace(name=f"{entry.name}[{entry.suites}]") if is_shared else entry

    def _visit(self, element: Element, suites: tuple[str, ...]) -> int:
        """Add the entries in an element, and return how many failures they show."""
        if element.tag == "testsuite":
            suites = (*suites, _TIMESTAMP.sub("", element.get("name", ""))[:200])
        first, shown = len(self._entries), 0
        if element.tag == "testcase":
            shown = self._add_testcase(element, suites)
        elif element.tag in SUITE_TAGS:
            shown = self._add_suite_errors(element, suites)
        shown += sum(self._visit(child, suites) for child in element)
        if element.tag in SUITE_TAGS:
            self._share_output(element, first)
            # Bazel's Java runner writes a suite's children after it, and counts them in its totals.
            if element.get("package") == "" and element.get("hostname") == "localhost":
                self._counted_in_siblings.append(element)
            else:
                self._check_totals(element, shown)
        return shown

    def _add_testcase(self, case: Element, suites: tuple[str, ...]) -> int:
        meaning = interpret(case, suites[-1] if suites else "", self._root)
        name = "::".join(filter(None, [case.get("classname"), case.get("name")])) or _suite_label(suites)
        output = _output(
            [part for part in case.iter() if part.tag in _OUTPUT_TAGS] if meaning.failures else []
        )
        self._entries.append(Entry(name, _joined(suites), meaning, _number(case.get("time", "")), output))
        written = sum(child.tag in FAILURE_TAGS + RERUN_TAGS + FLAKY_TAGS for child in case)
        return written or len(meaning.failures)

    def _add_suite_errors(self, suite: Element, suites: tuple[str, ...]) -> int:
        failures = tuple(read_failure(child) for child in suite if child.tag in FAILURE_TAGS)
        if failures:
            meaning = Meaning(CaseKind.SESSION, Outcome.FAILED, failures)
            self._entries.append(Entry(_suite_label(suites), _joined(suites), meaning))
        return len(failures)

    def _share_output(self, suite: Element, first: int) -> None:
        """Give the suite's output to those of its failures that have none of their own."""
        if output := _suite_output(suite):
            entries = enumerate(self._entries[first:], first)
            bare = [index for index, entry in entries if entry.meaning.failures and not entry.output]
            for index in bare[:_SHARED_OUTPUT_COPIES]:
                self._entries[index] = self._entries[index]._replace(output=output)

    def _check_totals(self, suite: Element, shown: int) -> None:
        claimed = int(_number(suite.get("failures", ""))) + int(_number(suite.get("errors", "")))
        if claimed <= shown or self._is_contradictory:
            return
        self._is_contradictory = True
        label = f"suite '{name[:200]}'" if (name := suite.get("name")) else f"<{suite.tag}>"
        problem = f"contradicts itself: {label} counts {claimed} under failures and errors, but shows {shown}"
        self._entries.append(broken_file(self._path, problem)._replace(output=_suite_output(suite)))


def broken_file(path: Path, problem: str) -> Entry:
    """Make the failed entry for a file whose results cannot be trusted."""
    failure = Failure(kind=FailureKind.NO_RESULT, message=f"{path} {problem}")
    return Entry(path.name, "", Meaning(CaseKind.SESSION, Outcome.FAILED, (failure,)))


def _suite_output(suite: Element) -> str:
    return _output([child for child in suite if child.tag in _OUTPUT_TAGS])


def _output(elements: list[Element]) -> str:
    texts = ((element.text or "").strip() for element in elements)
    return "\n".join(filter(None, texts))[-MAX_TEXT:]


def _joined(suites: tuple[str, ...]) -> str:
    return "/".join(filter(None, suites))


def _suite_label(suites: tuple[str, ...]) -> str:
    """Name what happened in a suite, outside its tests."""
    return f"({_joined(suites) or 'outside any test'})"


def _number(text: str) -> float:
    """Read a time or a count, with a decimal comma or a thousands separator. Anything else is 0."""
    try:
        number = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return 0.0
    return number if math.isfinite(number) and number > 0 else 0.0
