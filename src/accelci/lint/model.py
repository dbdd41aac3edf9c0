"""The types that rules take and return, and the findings that users see."""

import ast
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from accelci.lint.source import Source
from accelci.lint.vendors import NONE, Backends

Severity = Literal["advice", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("advice", "warning", "error")
UNREADABLE = "unreadable-file"


class Audience(NamedTuple):
    """The backends and the oldest torch that a file has to work with."""

    backends: Backends
    min_torch: tuple[int, ...] | None = None
    # True if the user named no backends, so that all the built-in ones are assumed.
    assumed: bool = False


class Hit(NamedTuple):
    """Code that would break if it ran on a backend in `breaks`. `check.py` decides whether it can."""

    node: ast.expr | ast.stmt | ast.keyword
    why: str
    fix: str
    breaks: Backends = NONE
    # The backends on which it only might break. These give advice at most.
    doubtful: Backends = NONE
    # The expression that a variable in `node` got its value from.
    origin: ast.expr | None = None
    # Whether the problem is the use of CUDA. That is correct in the last branch of a choice between vendors.
    about_cuda: bool = False
    # Backends that count as `breaks` once the user names them, and until then as `doubtful`.
    breaks_if_named: Backends = NONE


class Rule(NamedTuple):
    """One check, with the name, default severity and summary that users see."""

    name: str
    severity: Severity
    summary: str
    check: Callable[[Source, Audience], Iterator[Hit]]
    # Much code is for CUDA on purpose, so such a rule gives only advice until backends are named.
    needs_backends: bool = False


class Finding(NamedTuple):
    """One problem at one place in a file, as it is reported."""

    path: str
    line: int
    column: int  # in characters, from 1
    end_column: int  # on the same line, exclusive
    rule: str
    severity: Severity
    why: str
    fix: str
    source: str = ""
    # Every line that the finding involves. If there are none, the finding is about the whole file.
    lines: frozenset[int] = frozenset()
    # Naming any of these backends would raise this advice to a warning or an error.
    raised_by: Backends = NONE

    @property
    def message(self) -> str:
        return f"{self.why} {self.fix}"

    def at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) >= SEVERITIES.index(severity)
