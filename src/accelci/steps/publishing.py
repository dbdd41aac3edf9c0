"""Posts the commit statuses and the comment.

For each pull request, GitHub runs one posting job at a time, lets one more wait, and cancels any other. So
every such job shows all that is known about the pull request's latest commit, whichever run it belongs to.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from accelci.github.client import Client
from accelci.github.comments import write_comment
from accelci.github.context import Context, Head
from accelci.github.errors import ApiError
from accelci.github.payloads import PullRequest, Run
from accelci.github.statuses import CommitStatus, read_statuses, write_status
from accelci.plan.model import Plan
from accelci.plan.names import Names
from accelci.report import markdown, signals
from accelci.report.evidence import Evidence
from accelci.report.triage import triage
from accelci.report.verdict import Report, assess
from accelci.steps.remote import Collector


class Publisher:
    """Posts the comment and the statuses, and records whether a request failed.

    No refusal by GitHub changes a verdict: it costs that one post, and gives a warning.
    """

    def __init__(self, context: Context, names: Names, author: str, warn: Callable[[str], None]) -> None:
        self.failed = False
        self._context = context
        self._client = context.required_client()
        self._names = names
        self._author = author
        self._warn = warn

    def publish(self, own: Evidence, running: dict[str, int]) -> None:
        """Post the comment and the statuses, from inside the run that `own` comes from."""
        context = self._context
        head, pull = context.head, context.event.pull_request
        if not (pull and context.pull_number):
            self._post_statuses(assess(own, running), head)
            return
        with self._or_warn("Cannot tell whether this is the latest commit"):
            pull = self._client.get(f"pulls/{context.pull_number}", PullRequest)
        if Head.of_pull(pull).sha not in ("", head.sha):
            self._post_statuses(assess(own, running), head)
            self._refresh(pull, create=True)
            return
        collector = Collector(self._client, self._names, self._warn)
        with self._or_warn("Results of other workflows were not fetched"):
            own = collector.commit(head, partial(_is_for, pull), own_run=context.run_id).merge(own)
        report = assess(own, collector.running | running)
        if own.is_optional and self.failed:  # do not replace a verdict with one from incomplete results
            self._post_statuses(report, head)
        else:
            self._post(report, collector, context.pull_number, head, create=True)

    def follow(self, run: Run) -> None:
        """Post the comment and the statuses from a `workflow_run` job, for a run that may be a fork's."""
        with self._or_warn("The pull request was not found"):
            for pull in _pulls_of(self._client, run):
                # GitHub mails a new comment but not an edit, so the first one should hold a verdict.
                self._refresh(pull, create=run.status == "completed")

    def _refresh(self, pull: PullRequest, create: bool) -> None:
        with self._or_warn("The results were not fetched"):
            collector, head = Collector(self._client, self._names, self._warn), Head.of_pull(pull)
            evidence = collector.commit(head, partial(_is_for, pull))
            if evidence.plans or evidence.endings or collector.running:
                self._post(assess(evidence, collector.running), collector, pull.number, head, create)

    def _post(self, report: Report, runs: Collector, pull: int, head: Head, create: bool) -> None:
        names = self._names
        run_url = self._context.run_url(report.plan.run_id) if report.plan else ""
        frame = markdown.Frame(name=names.name, marker=names.marker, commit=head.sha, run_url=run_url)
        body = markdown.render(report, triage(report), frame)
        with self._or_warn("The comment was not posted"):
            write_comment(self._client, pull, names.marker, body, author=self._author, create=create)
        # A gate job has no check until the tests end. Until then, an earlier run's check could allow the
        # merge, so post a status in its name.
        gate = signals.gate_status(report, names.name, runs.gate_is_running, run_url)
        has_verdict = runs.gate_is_running or not (report.plan and report.plan.scope == "optional")
        self._post_statuses(report, head, [(gate, runs.gate_runs < 2)] if has_verdict else [])

    def _post_statuses(
        self, report: Report, head: Head, more: Iterable[tuple[CommitStatus, bool]] = ()
    ) -> None:
        posted: dict[str, CommitStatus] = {}
        with self._or_warn("The present statuses are not known"):
            posted = read_statuses(self._client, head.sha)
        with self._or_warn("The statuses were not posted"):
            targets = signals.statuses(report, self._names.name, self._context.run_url)
            for status, only_to_replace in (*more, *targets):
                before = posted.get(status.context.lower())
                if status != before and (before or not only_to_replace):
                    write_status(self._client, head.sha, status)

    @contextlib.contextmanager
    def _or_warn(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self.failed = True
            advice = ""
            if error.status == 403 and self._context.outsider:
                advice = (
                    f"A run for {self._context.outsider} has no write permission, so the comment workflow "
                    "will post in its place."
                )
            elif error.status in (403, 404):
                advice = "The token may lack a permission; `accelci init` writes those needed."
            self._warn(f"{consequence}. {error} {advice}".strip())


def _is_for(pull: PullRequest, plan: Plan) -> bool:
    """Pull requests from one branch share their runs. A plan that names none may be for any."""
    base = pull.base.ref if pull.base else plan.base_branch
    return not (plan.pull and pull.number) or (plan.pull, plan.base_branch) == (pull.number, base)


def _pulls_of(client: Client, run: Run) -> list[PullRequest]:
    """Find a run's open pull requests by its branch.

    GitHub lists none for a fork's run, and a number in an artifact cannot be trusted.
    """
    head = Head.of_run(run)
    if not head.repository:
        return []
    listed = client.items(
        "pulls", PullRequest, state="open", head=f"{head.repository.partition('/')[0]}:{head.branch}"
    )
    offered = ((pull, Head.of_pull(pull)) for pull in listed)
    return [pull for pull, its in offered if (its.repository, its.branch) == (head.repository, head.branch)]
