"""Runs the rules on one file, and turns their hits into findings."""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from accelci.lint.guards import ANYWHERE, Guards
from accelci.lint.ignores import Ignores
from accelci.lint.model import SEVERITIES, UNREADABLE, Finding, Hit, Severity
from accelci.lint.policy import Policy
from accelci.lint.rules import RULES
from accelci.lint.source import MAX_BYTES, Source, last_line, parse
from accelci.lint.vendors import NONE, Backends, spell

EXCLUDE_IT = "To leave the file out, add it to `lint.exclude`."
_MAX_SPAN = 50  # the most lines of one expression that count as part of its finding


def check_bytes(data: bytes, path: str, name: PurePath, policy: Policy) -> list[Finding]:
    """Return the findings in a file's content.

    `path` is shown to the user. `name` is the same path without the directories above the project.
    """
    if len(data) > MAX_BYTES:
        return unreadable(path, policy, "The file is over the limit of 2 MiB.")
    try:
        source = parse(data, name)
    except SyntaxError as error:
        fix = "Fix the syntax. If it is new syntax, run accelci with a Python version that has it."
        return unreadable(path, policy, f"The file does not parse: {error.msg}.", fix, error.lineno or 1)
    except (ValueError, LookupError) as error:
        return unreadable(path, policy, f"The file is not text: {error}.", "Save it as UTF-8.")
    except (RecursionError, MemoryError):
        return _too_deep(path, policy)
    try:
        return _findings(source, path, policy)
    except RecursionError:
        return _too_deep(path, policy)


def _too_deep(path: str, policy: Policy) -> list[Finding]:
    return unreadable(path, policy, "The file nests deeper than the limit of about 300 levels.")


def unreadable(path: str, policy: Policy, why: str, fix: str = EXCLUDE_IT, line: int = 1) -> list[Finding]:
    level = policy.levels[UNREADABLE]
    return [] if level == "off" else [Finding(path, max(line, 1), 1, 1, UNREADABLE, level, why, fix)]


class _Verdict(NamedTuple):
    """A rule's hit that is to be reported, with its severity and the backends that it affects."""

    rule: str
    severity: Severity
    hit: Hit
    affected: str
    raised_by: Backends


def _findings(source: Source, path: str, policy: Policy) -> list[Finding]:
    verdicts = sorted(
        _verdicts(source, path, policy),
        key=lambda verdict: (-SEVERITIES.index(verdict.severity), not verdict.raised_by),
    )
    if not verdicts:
        return []
    ignores = Ignores(source.text)
    claimed: dict[ast.AST | int, str] = {}
    found: dict[tuple[str, int], Finding] = {}
    for verdict in verdicts:
        rule, node = verdict.rule, verdict.hit.node
        # Report each mistake once, and each rule at most once on a line.
        if claimed.setdefault(_subject(verdict.hit), rule) != rule or (rule, node.lineno) in found:
            continue
        finding = _finding(source, path, verdict)
        if not ignores.cover(rule, finding.lines | _ends_of_statement(source, node)):
            found[rule, finding.line] = finding
    return sorted(found.values())


def _subject(hit: Hit) -> ast.AST | int:
    """Return a key that is equal for hits that are the same mistake.

    Two uses of CUDA on one line are one mistake. So are a CUDA call and a later use of its result.
    """
    if not hit.about_cuda:
        return hit.node
    return (hit.origin if isinstance(hit.origin, ast.Call) else hit.node).lineno


def _verdicts(source: Source, path: str, policy: Policy) -> Iterator[_Verdict]:
    """Yield the hits whose code can run on a backend that the project supports and that it breaks on."""
    guards = Guards(source, Path(path))
    for rule in RULES:
        level = policy.levels[rule.name]
        if level == "off":
            continue
        for hit in rule.check(source, policy.audience):
            at_risk = (hit.breaks | hit.breaks_if_named | hit.doubtful) & policy.audience.backends
            if not at_risk:
                continue
            reach = guards.reach(hit.node) & (guards.reach(hit.origin) if hit.origin else ANYWHERE)
            at_risk &= NONE if hit.about_cuda and reach.has_alternative else reach.possible
            if at_risk:
                yield _verdict(rule.name, level, hit, at_risk, reach.likely, policy)


def _verdict(
    rule: str, level: Severity, hit: Hit, at_risk: Backends, likely: Backends, policy: Policy
) -> _Verdict:
    """Give a hit the rule's level if it is certain on some backend, and otherwise make it advice."""
    if_named = at_risk & likely & (hit.breaks | hit.breaks_if_named)
    certain = if_named & hit.breaks if policy.audience.assumed else if_named
    would_fail = rule in policy.lowered or (level != "advice" and not certain)
    raised_by = if_named if would_fail else NONE
    if not certain:
        return _Verdict(rule, "advice", hit, f"May affect {spell(at_risk)}.", raised_by)
    perhaps = f", and perhaps {spell(at_risk - certain)}" if at_risk - certain else ""
    return _Verdict(rule, level, hit, f"Affects {spell(certain)}{perhaps}.", raised_by)


def _finding(source: Source, path: str, verdict: _Verdict) -> Finding:
    rule, severity, hit, affected, raised_by = verdict
    line, column, end_column = _span(source, hit.node)
    lines = set(range(line, min(last_line(hit.node), line + _MAX_SPAN) + 1))
    why = f"{hit.why} {affected}"
    if hit.origin and hit.origin.lineno not in lines:
        lines.add(hit.origin.lineno)
        if f"line {hit.origin.lineno} " not in why.lower():
            why += f" The value is from line {hit.origin.lineno}."
    text = source.lines[line - 1]
    return Finding(
        path, line, column, end_column, rule, severity, why, hit.fix, text, frozenset(lines), raised_by
    )


def _span(source: Source, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int, int]:
    """Return the line to show and the columns to mark. Columns count characters, not the parser's bytes."""
    line, start, end = node.lineno, node.col_offset, node.end_col_offset or 0
    if isinstance(node, ast.Attribute) and last_line(node) > line:  # the end of a long chain
        line, start = last_line(node), max(0, end - len(node.attr) - 1)
    data = source.lines[line - 1].encode()
    before, through = data[:start], data[:end] if last_line(node) == line else data
    return line, len(before.decode(errors="ignore")) + 1, len(through.decode(errors="ignore")) + 1


def _ends_of_statement(source: Source, node: ast.AST) -> set[int]:
    """Return the first and last lines of a statement, where a formatter may move an ignore comment."""
    statement = source.statement_of(node)
    return {statement.lineno} if hasattr(statement, "body") else {statement.lineno, last_line(statement)}
