"""Opens, updates and closes the issue that lists what fails in a config's scheduled runs.

GitHub runs one such job at a time, lets one more wait, and cancels any other. So each job also reads the runs
whose job was cancelled.
"""

import hashlib
from collections.abc import Callable, Iterator

from accelci.config.model import FailureIssue
from accelci.errors import UsageError
from accelci.github.artifacts import read_file
from accelci.github.comments import write_comment
from accelci.github.context import Context
from accelci.github.issues import ListedIssue, issues_by, open_issue
from accelci.plan.model import Scope
from accelci.plan.names import Names
from accelci.report.evidence import Evidence, decode
from accelci.report.issue_text import IssueText
from accelci.report.problems import PROBLEMS_FILE, Problems, ScheduledRun
from accelci.steps.remote import Collector, branch_artifacts, scheduled_runs
from accelci.steps.reporting import OwnRun


class IssueKeeper:
    """Adds a scheduled run to the known problems, and makes the issue show them."""

    def __init__(
        self, context: Context, names: Names, settings: FailureIssue, author: str, warn: Callable[[str], None]
    ) -> None:
        self._context = context
        self._client = context.required_client()
        self._names = names
        self._settings = settings
        self._author = author
        self._warn = warn
        self._text = IssueText(names.name, f"{context.server_url}/{context.repository}")

    def update(self, evidence: Evidence, scope: Scope) -> Problems:
        """Return what the next run must know. If this raises, that run reads this one's results again."""
        context = self._context
        stored = self._stored()
        problems = stored or Problems()
        issue = self._find(problems.issue)
        # A comment that has been posted from the same stored list is not posted again.
        generation = repr(sorted(problems.attempts.items()))
        told = set(problems.current)
        ran_tests = False
        for run in self._missed_runs(problems):
            problems.add(run)
            ran_tests |= run.ran_tests
        if issue and not stored:  # the list was lost, and the issue has told of those runs
            told, ran_tests, problems.must_close = set(problems.current), False, True
        own = _scheduled_run(evidence, context.run_id, context.run_attempt, context.sha, scope)
        problems.add(own)
        new = [key for key in problems.current if key not in told]
        problems.issue = issue.number if issue else 0
        if new:
            self._announce(issue, problems, new, generation)
        elif issue and issue.state == "open" and (problems.current or problems.must_close):
            self._refresh(issue, problems, may_close=ran_tests or own.ran_tests)
        elif not problems.current:
            problems.must_close = False
        return problems

    def _stored(self) -> Problems | None:
        name = self._names.issue_artifact
        for artifact in branch_artifacts(self._client, name, self._context.base_branch)[:1]:
            try:
                return decode(read_file(self._client, artifact, PROBLEMS_FILE), Problems, name)
            except UsageError as error:
                self._warn(f"The list of problems is rebuilt from the latest runs. {error}")
        return None

    def _find(self, number: int) -> ListedIssue | None:
        """Find our issue, by its marker or by its stored number if the marker was removed.

        Anyone can paste the marker, so the author must match.
        """
        issues = issues_by(self._client, self._author)
        return next((i for i in issues if i.number == number or self._text.is_marked(i.body or "")), None)

    def _missed_runs(self, problems: Problems) -> Iterator[ScheduledRun]:
        collector = Collector(self._client, self._names, self._warn)
        for run in scheduled_runs(self._client, self._names):
            run_id = str(run.id)
            if run_id == self._context.run_id or problems.attempts.get(run_id, 0) >= run.run_attempt:
                continue
            evidence = collector.run(run)
            # Results that have expired or were not fetched are no sign that a job did not report.
            if evidence.plans and not evidence.unreadable:
                yield _scheduled_run(evidence, run_id, run.run_attempt, run.head_sha, evidence.plans[0].scope)
            elif not evidence.unreadable:
                problems.attempts[run_id] = run.run_attempt

    def _announce(
        self, issue: ListedIssue | None, problems: Problems, new: list[str], generation: str
    ) -> None:
        problems.must_close = True
        if issue is None or issue.locked:  # a locked one takes no comment, so nobody would hear
            problems.issue = open_issue(
                self._client,
                self._text.title,
                self._text.body(problems.current.values()),
                labels=self._settings.labels,
                assignees=self._settings.assignees,
                warn=self._warn,
            )
            if issue and issue.state == "open":
                self._client.send("PATCH", f"issues/{issue.number}", {"state": "closed"})
            return
        self._edit(issue, problems, "open")
        news = self._text.news([problems.current[key] for key in new])
        self._comment(issue, repr((generation, sorted(new))), news)

    def _refresh(self, issue: ListedIssue, problems: Problems, may_close: bool) -> None:
        closes = may_close and not problems.current
        if closes and not issue.locked:
            run_id = self._context.run_id
            self._comment(issue, run_id, self._text.closing(run_id))
        self._edit(issue, problems, "closed" if closes else "open")
        problems.must_close = not closes

    def _edit(self, issue: ListedIssue, problems: Problems, state: str) -> None:
        body = self._text.body(problems.current.values(), issue.body or "")
        changes = {"body": body} if body != issue.body else {}
        if state != issue.state:
            changes |= {"state": state, "state_reason": "reopened" if state == "open" else "completed"}
        if changes:
            self._client.send("PATCH", f"issues/{issue.number}", changes)

    def _comment(self, issue: ListedIssue, subject: str, text: str) -> None:
        marker = self._text.comment_marker(hashlib.sha256(subject.encode()).hexdigest()[:16])
        write_comment(self._client, issue.number, marker, f"{marker}\n{text}", author=self._author)


def _scheduled_run(evidence: Evidence, run_id: str, attempt: int, commit: str, scope: Scope) -> ScheduledRun:
    plan = max(evidence.plans, key=lambda plan: plan.run_attempt, default=None)
    report = OwnRun(evidence, {}, {}).assess()
    scope = plan.scope if plan else scope
    return ScheduledRun(id=run_id, attempt=attempt, commit=commit, scope=scope, plan=plan, report=report)
