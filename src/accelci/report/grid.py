"""The suite x target table."""

from collections import Counter

from accelci.report.escaping import words
from accelci.report.triage import Triage
from accelci.report.verdict import JobStatus, Report, Row, worst
from accelci.report.wording import ICONS, count, failing
from accelci.results import Outcome

_MAX_COLUMNS = 10
_QUIET = (JobStatus.PASSED, JobStatus.FAILED, JobStatus.NO_TESTS)


def grid(report: Report, triage: Triage, room: int) -> str:
    """Targets are the columns while they fit. If anything must go, it is what passed."""
    rows = {
        target: found
        for target, found in report.by_target().items()
        if any(row.status not in (JobStatus.UNSELECTED, JobStatus.OFF) for row in found)
    }
    statuses = {target: worst(row.status for row in found) for target, found in rows.items()}
    planned = (suite for found in rows.values() for suite in [*found[0].job.suites, *found[0].job.left_out])
    suites = list(dict.fromkeys([*planned, *(suite for _, suite in triage.counts)]))
    if not rows or not suites:
        return ""
    red = {suite for (_, suite), counts in triage.counts.items() if failing(counts)}
    reasons = _reasons(report)

    def head(target: str) -> str:
        optional = "" if rows[target][0].job.required else " (optional)"
        return f"{ICONS[statuses[target]]} {words(target)}{optional}"

    def cell(target: str, suite: str) -> str:
        counts = triage.counts.get((target, suite), Counter())
        return _cell(counts, triage.ran[target, suite], rows[target], reasons.get((target, suite), ""))

    worst_targets = sorted(rows, key=lambda target: list(JobStatus).index(statuses[target]))
    worst_suites = sorted(suites, key=lambda suite: suite not in red)
    if len(rows) <= _MAX_COLUMNS:
        columns, heads, nouns = list(rows), list(map(head, rows)), ("suite", "target")
        order = suites if len(suites) <= 2 * _MAX_COLUMNS else worst_suites
        lines = ([words(suite), *(cell(target, suite) for target in columns)] for suite in order)
    else:
        columns, order, nouns = worst_suites[:_MAX_COLUMNS], worst_targets, ("target", "suite")
        heads = list(map(words, columns))
        lines = ([head(target), *(cell(target, suite) for suite in columns)] for target in order)
    table = [_line([nouns[0].title(), *heads]), "|:--" + "|:-:" * len(columns) + "|"]
    room -= sum(len(line.encode()) for line in table) + 200
    for line in map(_line, lines):
        room -= len(line.encode()) + 1
        if room < 0:
            break
        table.append(line)
    all_columns = len(suites if nouns[1] == "suite" else rows)
    lost = {nouns[0]: len(order) - len(table) + 2, nouns[1]: all_columns - len(columns)}
    note = " and ".join(count(number, noun) for noun, number in lost.items() if number)
    return "\n".join(table) + (f"\n\nLeft out of the table: {note}." if note else "")


def _reasons(report: Report) -> dict[tuple[str, str], str]:
    """Why a target did not run a suite, or a part of it."""
    reasons: dict[tuple[str, str], str] = {}
    for row in report.rows:
        cases = (case for result in row.results for case in result.cases)
        own = {case.suite: case.reason for case in cases if case.outcome is Outcome.NOT_RUN}
        reasons |= {(row.job.label, suite): why for suite, why in (own | row.job.left_out).items()}
    return reasons


def _cell(counts: Counter[Outcome], ran: int, rows: list[Row], why_not: str) -> str:
    unsettled = [row.status for row in rows if row.status not in _QUIET]
    if failed := failing(counts):
        # A failure around the tests, such as an import error, is no test that ran.
        return f"❌ **{failed:,}**" + (f" of {ran:,}" if ran >= failed else "")
    if why_not and counts.keys() <= {Outcome.NOT_RUN}:
        return f"<sub>not run: {words(why_not, 80)}</sub>"
    if unsettled:
        status = worst(unsettled)
        return ICONS[status] + (f" {ran:,} ran" if ran else "")
    if not ran and counts[Outcome.XFAILED]:
        return "<sub>no test ran</sub>"
    if not ran:
        return f"<sub>{counts.total():,} skipped</sub>" if counts else "<sub>no tests</sub>"
    idle = {"skipped": counts[Outcome.SKIPPED], "not run": counts[Outcome.NOT_RUN]}
    notes = ", ".join(f"{number:,} {word}" for word, number in idle.items() if number)
    return f"✅ {ran:,}" + (f"<br><sub>{notes}</sub>" if notes else "")


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
