"""Renders the comment's table, which counts the results of each suite on each target."""

from collections import Counter

from accelci.report.escaping import words
from accelci.report.triage import Triage
from accelci.report.verdict import JobStatus, Report, Row, worst
from accelci.report.wording import ICONS, count, failing, totals
from accelci.results import Outcome

_MAX_COLUMNS = 10
_QUIET = (JobStatus.PASSED, JobStatus.FAILED, JobStatus.NO_TESTS)
_NOTED = (Outcome.XFAILED, Outcome.SKIPPED, Outcome.NOT_RUN)


def grid(report: Report, triage: Triage, room: int) -> str:
    """Render the table within `room` bytes, leaving out what passed before what failed.

    Targets are the columns. If there are too many for that, they are the rows.
    """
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
    """Return, by target and suite, why the target did not run the suite or a part of it."""
    reasons: dict[tuple[str, str], str] = {}
    for row in report.rows:
        cases = (case for result in row.results for case in result.cases)
        own = {case.suite: case.reason for case in cases if case.outcome is Outcome.NOT_RUN}
        reasons |= {(row.job.label, suite): why for suite, why in (own | row.job.left_out).items()}
    return reasons


def _cell(counts: Counter[Outcome], ran: int, rows: list[Row], why_not: str) -> str:
    unsettled = [row.status for row in rows if row.status not in _QUIET]
    if failed := failing(counts):
        # An import error or a failed setup counts as a failure, but not as a test that ran.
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
    # The check mark counts only what passed, and an expected failure did not.
    passed = min(ran, counts[Outcome.PASSED] + counts[Outcome.FLAKY])
    notes = totals(Counter({outcome: counts[outcome] for outcome in _NOTED}))
    return f"✅ {passed:,}" + (f"<br><sub>{notes}</sub>" if notes else "")


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
