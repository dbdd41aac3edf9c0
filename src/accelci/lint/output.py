"""Formats findings as text, JSON, SARIF and GitHub annotations."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from click import style
from rich.cells import cell_len

from accelci import __version__
from accelci.github import commands
from accelci.lint.model import SEVERITIES, UNREADABLE, Finding, Severity
from accelci.lint.rules import RULES
from accelci.lint.run import Outcome
from accelci.report.text import printable
from accelci.worker.registry import STACKS

_SUMMARIES = {UNREADABLE: "a file that was not checked", **{rule.name: rule.summary for rule in RULES}}
_COLOURS = {"error": "red", "warning": "yellow", "advice": "cyan"}
_ANNOTATIONS: dict[Severity, Literal["error", "warning", "notice"]] = {
    "error": "error",
    "warning": "warning",
    "advice": "notice",
}
_SARIF_LEVELS = {"error": "error", "warning": "warning", "advice": "note"}
_WIDTH = 160


def as_text(outcome: Outcome, least: Severity) -> str:
    shown = [_diagnostic(finding) for finding in outcome.findings if finding.at_least(least)]
    return "\n\n".join([*shown, _totals(outcome, least)])


def as_github(outcome: Outcome, least: Severity) -> str:
    # GitHub shows only the first few annotations of each level, so the log has the text too.
    annotations = [
        commands.annotation(
            _ANNOTATIONS[finding.severity],
            printable(finding.message),
            title=f"{finding.rule}: {_SUMMARIES[finding.rule]}",
            file=printable(finding.path),
            line=finding.line,
        )
        for finding in outcome.findings
        if finding.at_least(least)
    ]
    return "\n".join([*annotations, as_text(outcome, least)])


def as_json(outcome: Outcome, least: Severity) -> str:
    fields = ("rule", "path", "line", "column", "severity", "message")
    findings = (finding._replace(path=printable(finding.path)) for finding in outcome.findings)
    return json.dumps([{name: getattr(finding, name) for name in fields} for finding in findings], indent=2)


def as_sarif(outcome: Outcome, least: Severity) -> str:
    rules = [{"id": name, "shortDescription": {"text": summary}} for name, summary in _SUMMARIES.items()]
    run = {
        "tool": {"driver": {"name": "accelci", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(finding) for finding in outcome.findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS = {"text": as_text, "json": as_json, "sarif": as_sarif, "github": as_github}


def backends_hint(outcome: Outcome, arguments: Sequence[str]) -> str:
    """Say how many findings would fail the run if backends were named, and give a command that shows them.

    `arguments` are the options and paths of this run. The result is empty if there are no such findings.
    """
    left = [finding for finding in outcome.findings if finding.raised_by]
    count, options = len(left), []
    for name in sorted(STACKS, key=lambda name: name == "cpu"):
        if any(name in finding.raised_by for finding in left):
            options += ["--backend", name]
            left = [finding for finding in left if name not in finding.raised_by]
    if not count:
        return ""
    these = f"{count:,} findings that are" if count > 1 else "1 finding that is"
    command = _safe(shlex.join(["accelci", "lint", *options, *arguments]))
    return (
        f"No backends are named. Naming them would fail the run on {these} now only advice.\n"
        f"To see {'them' if count > 1 else 'it'}, run: {command}"
    )


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.path)
    uri = path.as_uri() if path.is_absolute() else quote(finding.path, errors="surrogateescape")
    region = {"startLine": finding.line, "startColumn": finding.column, "endColumn": finding.end_column}
    return {
        "ruleId": finding.rule,
        "level": _SARIF_LEVELS[finding.severity],
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def _diagnostic(finding: Finding) -> str:
    colour = _COLOURS[finding.severity]
    margin = " " * len(str(finding.line))
    lines = [
        style(f"{finding.severity}[{finding.rule}]", fg=colour, bold=True)
        + style(f": {_SUMMARIES[finding.rule]}", bold=True),
        f"{margin}--> {_safe(finding.path)}:{finding.line}:{finding.column}",
    ]
    if finding.source:
        before, marked, after = _excerpt(finding)
        underline = " " * cell_len(before) + style("^" * max(1, cell_len(marked)), fg=colour, bold=True)
        lines += [f"{finding.line} | {commands.disarm(before + marked + after)}", f"{margin} | {underline}"]
    return "\n".join([*lines, f"{margin} = why: {_safe(finding.why)}", f"{margin} = fix: {finding.fix}"])


def _excerpt(finding: Finding) -> tuple[str, str, str]:
    """Return the source text before, in and after the finding, each shortened if it is long."""
    text, start, end = finding.source, finding.column - 1, finding.end_column - 1
    before, marked, after = text[:start].lstrip(), text[start:end][:_WIDTH], text[end:].rstrip()[:_WIDTH]
    if len(before) > _WIDTH:
        before = "..." + before[-_WIDTH:]
    return _safe(before), _safe(marked), _safe(after)


def _safe(text: str) -> str:
    return commands.disarm(printable(text).replace("\n", " ").replace("\t", " "))


def _totals(outcome: Outcome, least: Severity) -> str:
    counts = Counter(finding.severity for finding in outcome.findings)
    parts = [
        f"{counts[severity]:,} {severity}{'s' * (counts[severity] > 1 and severity != 'advice')}"
        for severity in reversed(SEVERITIES)
        if counts[severity]
    ]
    totals = f"{', '.join(parts) or 'No findings'} in {outcome.files:,} file{'s' * (outcome.files != 1)}."
    hidden = sum(not finding.at_least(least) for finding in outcome.findings)
    return f"{totals} {hidden:,} not shown: add `--min-severity advice`." if hidden else totals
