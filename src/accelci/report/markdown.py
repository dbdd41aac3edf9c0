"""Renders a report as Markdown. The pull request comment and the job summary differ only in size."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct

from accelci.report import artifacts, usage, wording
from accelci.report.escaping import block, cell_code, code, html_code, html_words, prose, words
from accelci.report.evidence import LintFinding, telling_output
from accelci.report.grid import grid
from accelci.report.places import SameTest, by_test
from accelci.report.text import headline
from accelci.report.triage import Cause, Hit, Triage, listing
from accelci.report.verdict import JobStatus, Report, Row
from accelci.report.wording import ICONS, count
from accelci.results import Artifacts, Outcome

T = TypeVar("T")


class Size(NamedTuple):
    """The limits of a comment or a job summary."""

    bytes: int
    causes: int  # the most that are shown with a traceback
    entries: int  # the most that one list shows


# GitHub limits a comment's characters. Text never has more characters than bytes, so bytes are counted.
COMMENT = Size(65_000, 10, 20)
SUMMARY = Size(1_000_000, 100, 200)

_OPEN_CAUSES = 2
_TRACEBACK = 2400
_PLACE_CHARACTERS = 60  # allowed for each target that an entry names
# The path to the installed packages, which a traceback would repeat in every frame.
_ENVIRONMENT = re.compile(r"""(?<![^\s"])/[^\s"]{0,300}/(site|dist)-packages/""")


class Frame(Struct, kw_only=True):
    """The name, commit and link in a report's heading. They are trusted, since no artifact supplies them."""

    name: str
    marker: str = ""
    commit: str = ""
    run_url: str = ""


def render(report: Report, triage: Triage, frame: Frame, size: Size = COMMENT) -> str:
    return _Page(report, triage, frame, size).render()


def _length(text: str) -> int:
    return len(text.encode()) + 2


def _fold(summary: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _fit(items: Sequence[T], show: Callable[[T], str], room: int, most: int) -> list[str]:
    """Render items from the start, until `most` are shown or the next one would exceed `room` bytes."""
    shown = []
    for item in items[:most]:
        text = show(item)
        room -= _length(text)
        if room < 0:
            break
        shown.append(text)
    return shown


class _Page:
    """Renders one report as Markdown within one size."""

    def __init__(self, report: Report, triage: Triage, frame: Frame, size: Size) -> None:
        self._report = report
        self._triage = triage
        self._frame = frame
        self._size = size
        self._base = report.plan.base.branch if report.plan and report.plan.base else ""

    def render(self) -> str:
        """Render the whole text. Each other part has a small limit, and the failures get the rest."""
        top = [self._heading(), *self._alerts(), grid(self._report, self._triage, self._size.bytes // 5)]
        bottom = list(self._asides())
        room = self._size.bytes - sum(map(_length, top + bottom)) - 1000
        old = self._old_failures(room // 4 if self._triage.new else room)
        new = self._causes(self._triage.new, room - _length(old), _OPEN_CAUSES)
        return "\n\n".join(filter(None, [*top, new, old, *bottom])) + "\n"

    def _heading(self) -> str:
        report, frame = self._report, self._frame
        icon = ICONS[report.status if report.status.exit_code else JobStatus.PASSED]
        facts = [
            f"Commit {code(frame.commit[:7])}" if frame.commit else "",
            wording.totals(sum(self._triage.counts.values(), Counter())),
            f"[Logs and HTML report]({frame.run_url})" if frame.run_url else "",
        ]
        title = f"### {icon} {frame.name}: {prose(wording.headline(report, self._triage), 300)}"
        return "\n".join(filter(None, [frame.marker, title, " · ".join(filter(None, facts))]))

    def _alerts(self) -> Iterator[str]:
        report = self._report
        troubles = list(wording.troubles(report))
        lines = [f"❌ {prose(problem, 600)}" for problem in report.problems]
        lines += [f"{ICONS[kind]} {prose(text)}" for kind, text in troubles if kind is not JobStatus.WAITING]
        lines += [f"⚠️ {prose(note)}" for note in report.notes]
        if waiting := [row.job.target for row in report.rows if row.status is JobStatus.WAITING]:
            yield self._approval(waiting)
        if faults := wording.faults(report, fatal=True):
            advice = "🔧 **The host is at fault, not this change.** `/accelci rerun` tries again."
            listed = self._list(faults, lambda fault: f"- On {prose(fault, 600)}")
            yield "\n".join(f"> {line}" for line in ["[!WARNING]", advice, *listed.split("\n")])
        yield self._list(lines, "- {}".format)

    def _approval(self, targets: list[str]) -> str:
        commit = self._frame.commit[:12]
        return (
            f"> [!IMPORTANT]\n> Changes from forks and Dependabot run on {words(listing(targets), 300)} only "
            f"after approval. A maintainer who has read this commit comments {code(f'/accelci run {commit}')}"
            f", or {code(f'/accelci run {targets[0]} {commit}')} for one target. "
            "A new push needs a new approval."
        )

    def _list(self, items: Sequence[T], show: Callable[[T], str], most: int = 0) -> str:
        shown = _fit(items, show, self._size.bytes // 25, most or self._size.entries)
        return "\n".join(shown + [f"- {len(items) - len(shown):,} more left out"] * (len(shown) < len(items)))

    def _causes(self, causes: Sequence[Cause], room: int, opened: int) -> str:
        size = self._size
        first = causes[:opened]
        shown = _fit(causes, lambda c: self._cause(c, any(c is f for f in first)), room * 3 // 4, size.causes)
        rest = causes[len(shown) :]
        brief = _fit(rest, self._brief, room - sum(map(_length, shown)), size.entries)
        if brief:
            shown.append(_fold(f"{count(len(brief), 'more cause')}, in brief", "\n".join(brief)))
        if omitted := rest[len(brief) :]:
            failures = count(wording.failures_in(omitted), "failure")
            shown.append(
                f"Left out for space: {failures} with {count(len(omitted), 'other cause')}. "
                "The HTML report has them all."
            )
        return "\n\n".join(shown)

    def _cause(self, cause: Cause, is_open: bool) -> str:
        test, *others = by_test(cause.hits)
        hit = test.hits[0]
        failure, case = hit.failure, hit.case
        icon = "⏱️" if case.outcome is Outcome.TIMED_OUT else "❌"
        facts = [f"**{words(cause.contrast, 400)}.**"] if cause.contrast else []
        if failure.path:
            facts.append(f"At {code(f'{failure.path}:{failure.line}')}.")
        if case.reason:
            facts.append(f"{prose(case.reason[0].upper() + case.reason[1:], 600)}.")
        if len(test.hits) > 1:
            facts.append(f"The details below are from {words(wording.where(hit), 200)}.")
        config = self._report.plan.config if self._report.plan else ""
        command = wording.reproduce(hit, config)
        parts = [
            " ".join(facts),
            *_tracebacks(hit),
            block(command, 1000, "sh") if command else "",
        ]
        if others:
            listed = self._list(others, self._entry, self._size.entries // 4)
            parts.append(f"Other tests with the same cause:\n{listed}")
        title = f"{html_code(test.name)} on <b>{self._where(test, html_words)}</b>{_other_tests(others)}"
        summary = f"{icon} {title}<br>{html_code(failure.message, 400)}"
        body = "\n\n".join(filter(None, parts))
        return _fold(summary, body, is_open) if body else f"<p>{summary}</p>"

    def _brief(self, cause: Cause) -> str:
        test, *others = by_test(cause.hits)
        return self._entry_with_error(test) + _other_tests(others)

    def _where(self, test: SameTest, escape: Callable[[str, int], str]) -> str:
        most = self._size.entries
        return escape(test.where(most), _PLACE_CHARACTERS * (min(len(test.hits), most) + 1))

    def _entry(self, test: SameTest) -> str:
        return f"- {code(test.name)} on {self._where(test, words)}"

    def _entry_with_error(self, test: SameTest) -> str:
        hit = test.hits[0]
        reason = f" ({prose(hit.case.reason, 160)})" if hit.case.reason else ""
        return f"{self._entry(test)}: {code(hit.failure.message, 120)}{reason}"

    def _entry_with_reason(self, test: SameTest) -> str:
        return f"{self._entry(test)}: {prose(test.hits[0].case.reason, 160)}"

    def _old_failures(self, room: int) -> str:
        old = self._triage.old
        number = count(wording.failures_in(old), "failure")
        summary = f"🟠 {number} that {html_code(self._base)} has too"
        return _fold(summary, self._causes(old, room - 1000, 0)) if old else ""

    def _asides(self) -> Iterator[str]:
        """Render the folded parts that follow the failures."""
        triage, report = self._triage, self._report
        absent = "" if all(row.results for row in report.rows) else " that has reported"
        known = "listed in <code>known-failures</code>"
        not_emulated = by_test(_reasons_in_turn(triage.not_emulated))
        nowhere = [SameTest([hit]) for hit in _reasons_in_turn(triage.nowhere)]
        lists: list[tuple[list[SameTest], str, Callable[[SameTest], str]]] = [
            (by_test(triage.fixed), "🎉 {} fixed", self._entry),
            (by_test(triage.unexpected_passes), "🌱 {} passed though " + known, self._entry),
            (by_test(triage.flaky), "🎲 {} passed only on a retry", self._entry_with_error),
            (not_emulated, "🧩 {} needed what the emulator lacks", self._entry_with_reason),
            (nowhere, "⏭️ {} ran on no target" + absent, _why_not_run),
            (by_test(triage.known_failures), "📋 {} failed as " + known, self._entry),
        ]
        for tests, title, show in lists:
            if tests:
                yield _fold(title.format(count(len(tests), "test")), self._list(tests, show))
        if notices := wording.faults(report, fatal=False):
            listed = self._list(notices, lambda notice: f"- On {prose(notice, 600)}")
            yield _fold(f"🔧 {count(len(notices), 'problem')} worked around", listed)
        if findings := sorted(report.findings, key=lambda finding: not finding.blocks):
            summary = f"🧭 {count(len(findings), 'portability finding')}"
            yield _fold(summary, self._list(findings, _finding), findings[0].blocks)
        yield self._artifacts()
        if report.results:
            yield self._device_time()

    def _artifacts(self) -> str:
        """List each job's artifacts, with the red jobs first."""
        jobs = [
            (row, result.artifacts, artifacts.url(result, self._frame.run_url))
            for row in sorted(self._report.rows, key=lambda row: not row.status.exit_code)
            for result in row.results
            if result.artifacts
        ]
        kept, left_out = sum(job[1].count for job in jobs), sum(job[1].left_out for job in jobs)
        summary = f"📎 {count(kept, 'artifact')}" + f", and {left_out:,} left out" * bool(left_out)
        most = self._size.entries // 5
        return _fold(summary, self._list(jobs, lambda job: _job_artifacts(*job, most))) if jobs else ""

    def _device_time(self) -> str:
        used = usage.usage(self._report)
        room, most = self._size.bytes // 25, self._size.entries
        targets = _fit(sorted(used, key=lambda use: -use.offered), _usage_row, room, most)
        slowest = _fit(usage.slowest(self._report, max(most // 4, 5)), _slow_row, room, 10)
        tables = [
            _table(usage.COLUMNS, targets),
            f"{count(len(used) - len(targets), 'target')} left out." * (len(targets) < len(used)),
            usage.EXPLANATION,
            _table(["Slowest tests", "Job", "Devices", "Time"], slowest) if slowest else "",
        ]
        minutes = sum(use.offered for use in used) / 60
        return _fold(f"⏲️ {minutes:,.1f} device-minutes", "\n\n".join(filter(None, tables)))


def _tracebacks(hit: Hit) -> Iterator[str]:
    first, *later = hit.case.failures or (hit.failure,)
    if first.detail:
        yield block(_ENVIRONMENT.sub("…/", first.detail), _TRACEBACK)
    for attempt in hit.case.attempts[-1:]:
        yield from (block(output.text[-_TRACEBACK:], _TRACEBACK) for output in telling_output(attempt))
    for failure in later[:2]:
        yield f"A further error: {code(headline(failure), 300)}"


def _job_artifacts(row: Row, kept: Artifacts, url: str, most: int) -> str:
    files, rest = artifacts.listed(kept, most)
    lines = [f"{code(file.name, 120)}: {prose(artifacts.fate(file), 120)}" for file in files]
    title = f"- {words(row.job.name, 120)}: {artifacts.totals(kept)}" + f" · [Download]({url})" * bool(url)
    return "\n  - ".join(filter(None, [title, *lines, words(rest)]))


def _other_tests(others: Sequence[SameTest]) -> str:
    return f", and {count(len(others), 'other test')}" if others else ""


def _reasons_in_turn(hits: Sequence[Hit]) -> list[Hit]:
    """Order results so that each reason appears once before any repeats, in case the list is cut short."""
    seen: Counter[str] = Counter()

    def turn(hit: Hit) -> int:
        seen[hit.case.reason] += 1
        return seen[hit.case.reason]

    return sorted(hits, key=turn)


def _why_not_run(test: SameTest) -> str:
    case = test.hits[0].case
    width = f" with nproc {case.nproc}" if case.name == case.suite and case.nproc else ""
    return f"- {code(case.name)}{width}: {prose(case.reason or case.outcome.value, 160)}"


def _finding(finding: LintFinding) -> str:
    place = code(f"{finding.path}:{finding.line}")
    return f"- {place} {words(finding.severity)} {code(finding.rule)}: {prose(finding.message)}"


def _table(heads: Sequence[str], rows: Iterable[str]) -> str:
    return "\n".join([f"| {' | '.join(heads)} |", "|:--" + "|--:" * (len(heads) - 1) + "|", *rows])


def _usage_row(use: usage.Usage) -> str:
    minutes = f"{use.offered / 60:,.1f} | {use.busy / 60:,.1f} | {use.fullness:.0%}"
    return f"| {words(use.target)} | {use.jobs} | {wording.duration(use.longest)} | {minutes} |"


def _slow_row(hit: Hit) -> str:
    case = hit.case
    cells = [cell_code(case.name), words(hit.job.name), str(case.nproc), wording.duration(case.duration)]
    return f"| {' | '.join(cells)} |"
