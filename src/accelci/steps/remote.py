"""What earlier and parallel runs left in GitHub's artifacts."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from accelci.errors import AccelciError, UsageError
from accelci.github.artifacts import Artifact, read_file
from accelci.github.context import Context, Head
from accelci.github.errors import ApiError
from accelci.github.payloads import Run
from accelci.plan.model import JobState, Plan
from accelci.plan.names import Names, parse_artifact
from accelci.report.baseline import BASELINE_FILE, Baseline, decode_baseline
from accelci.report.evidence import EVIDENCE_FILE, LINT_FILE, Ending, Evidence, LintFinding, decode
from accelci.results import RESULTS_FILE
from accelci.results_file import decode_results

if TYPE_CHECKING:
    from accelci.github.client import Client

# A fork decides what its run uploads. These bound the requests and the memory that it can cost.
_MAX_RUNS = 12  # per workflow, looking for one that got as far as a plan
_MAX_ARTIFACTS = 1000
_MAX_DOWNLOADS = 64
_MAX_BYTES = 128 * 2**20

_MAX_SCHEDULED_RUNS = 20
_MAX_BASELINES = 4
_SAVING_SECONDS = 180  # from reading a baseline to the upload of the next
_MAX_POLL_SECONDS = 60.0  # a repository's workflows share 1,000 requests an hour


def branch_artifacts(client: "Client", name: str, branch: str) -> list[Artifact]:
    """The artifacts of this name that the branch's own runs uploaded, the latest first."""
    listed = client.items("actions/artifacts", Artifact, "artifacts", name=name)
    own = [found for found in itertools.islice(listed, 100) if found.made_on(branch) and not found.expired]
    return sorted(own, key=lambda found: (found.time, found.id), reverse=True)


def read_baseline(client: "Client", names: Names, branch: str) -> Baseline | None:
    """The latest, with those saved just before it, which the run that saved it may not have seen."""

    def read(artifact: Artifact) -> Baseline:
        return decode_baseline(read_file(client, artifact, BASELINE_FILE), artifact.name)

    found = branch_artifacts(client, names.baseline_artifact(branch), branch)
    if not found:
        return None
    baseline = read(found[0])
    for artifact in found[1:_MAX_BASELINES]:
        if found[0].time - artifact.time <= _SAVING_SECONDS:
            with contextlib.suppress(UsageError):  # another version's format, which the latest has replaced
                baseline.merge(read(artifact))
    return baseline


def scheduled_runs(client: "Client", names: Names) -> list[Run]:
    """The config's latest scheduled runs that have ended, the oldest first."""
    listed = itertools.islice(client.items("actions/runs", Run, "workflow_runs", event="schedule"), 300)
    own = (r for r in listed if r.status == "completed" and (_is_generated(r, names) or _calls_reusable(r)))
    return sorted(itertools.islice(own, _MAX_SCHEDULED_RUNS), key=lambda run: run.id)


def list_runs(client: "Client", names: Names, head: Head) -> dict[str, list[Run]]:
    """List this config's `pull_request` runs for a commit, by workflow file, the latest first."""
    listed = client.items("actions/runs", Run, "workflow_runs", head_sha=head.sha, event="pull_request")
    runs: dict[str, list[Run]] = {}
    for run in sorted(itertools.islice(listed, 1000), key=lambda run: -run.id):
        path = run.path.partition("@")[0]
        if Head.of_run(run) == head and (_is_generated(run, names) or _calls_reusable(run)):
            runs.setdefault(path, []).append(run)
    return runs


def wait_for_end(context: Context, run_id: int, seconds: float) -> bool:
    """Whether the run ended in time. An outage only costs a poll."""
    deadline, pause = time.monotonic() + seconds, 5.0
    while time.monotonic() < deadline:
        try:
            # A new client each time, since a client's timeout is for its whole life.
            if context.required_client().get(f"actions/runs/{run_id}", Run).status == "completed":
                return True
        except ApiError as error:
            if error.status in (401, 404):
                raise
        time.sleep(pause)
        pause = min(pause * 1.2, _MAX_POLL_SECONDS)
    return False


def _is_generated(run: Run, names: Names) -> bool:
    return run.path.partition("@")[0] in (names.workflow(), names.workflow("optional"))


def _calls_reusable(run: Run) -> bool:
    called = (
        workflow.path.partition("@")[0].rpartition("/")[2] for workflow in run.referenced_workflows or []
    )
    return any(name.startswith("accelci") and name.endswith("-reusable.yml") for name in called)


class Collector:
    """Reads runs' evidence, within one budget for downloads, and records what it saw of the runs.

    What cannot be read is noted, and then counts as absent.
    """

    def __init__(self, client: "Client", names: Names, warn: Callable[[str], None]) -> None:
        self.running: dict[str, int] = {}
        self.passed_over: list[Plan] = []
        self.gate_runs = 0  # the commit's runs of the workflow with the gate
        self.gate_is_running = False  # the latest of them has yet to report
        self._client = client
        self._names = names
        self._warn = warn
        self._downloads = self._bytes = 0

    def commit(
        self, head: Head, is_wanted: Callable[[Plan], bool], *, own_run: str = "", skip_own: bool = False
    ) -> Evidence:
        """Fetch the evidence of each workflow's latest run that has a wanted plan.

        It leaves out that of `own_run`, which the caller has or is planning.
        """
        evidence = Evidence()
        for path, runs in list_runs(self._client, self._names, head).items():
            has_gate = path == self._names.workflow()
            self.gate_runs += len(runs) * has_gate
            for run in runs[:_MAX_RUNS]:
                if run.status != "completed":
                    self.running[str(run.id)] = run.run_attempt
                if str(run.id) == own_run:
                    if skip_own:
                        continue
                    break
                found = self.run(run)
                if has_gate and run is runs[0]:
                    self.gate_is_running = all(end.attempt < run.run_attempt for end in found.endings)
                if found.plans and not any(map(is_wanted, found.plans)):
                    self.passed_over += found.plans
                    self.running.pop(str(run.id), None)
                    continue
                if found.plans or (run is runs[0] and _is_generated(run, self._names)):
                    evidence = evidence.merge(found)
                if found.plans:
                    break
        return evidence

    def run(self, run: Run) -> Evidence:
        """Fetch one run's evidence.

        A report packs its run's results into one artifact, so that 256 jobs cost two requests.
        """
        merged = self._names.merged_artifact(run.run_attempt)
        evidence = Evidence()
        for artifact in itertools.islice(self._artifacts(run, name=merged), 1):
            evidence = self._read(artifact)
        if not _is_whole(evidence):
            evidence = self._piece_together(run, evidence, merged)
        if run.status == "completed":
            evidence.endings.append(self._ending(run, evidence))
        return evidence

    def _piece_together(self, run: Run, evidence: Evidence, already_read: str) -> Evidence:
        artifacts = {parse_artifact(found.name): found for found in self._artifacts(run)}
        latest = {key[:2]: found for key, found in sorted(artifacts.items())}
        for kind in ("merged", "plan", "lint", "result"):
            own = (r for r in evidence.results if r.run_id == str(run.id) and _has_ended(r.target, evidence))
            packed = {self._names.result_artifact(result.job, result.run_attempt) for result in own}
            packed |= {self._names.plan_artifact(p.scope, p.run_attempt) for p in evidence.plans}
            for (its_kind, _), artifact in latest.items():
                if its_kind == kind and artifact.name not in packed and artifact.name != already_read:
                    evidence = evidence.merge(self._read(artifact))
        return evidence

    def _ending(self, run: Run, evidence: Evidence) -> Ending:
        optional = evidence.is_optional or run.path.partition("@")[0] == self._names.workflow("optional")
        told = any(ending.attempt == run.run_attempt for ending in evidence.endings)
        needs = () if told else (("workflow", run.conclusion or "failure"),)
        return Ending(run_id=str(run.id), attempt=run.run_attempt, optional=optional, needs=needs)

    def _artifacts(self, run: Run, **query: str) -> Iterator[Artifact]:
        listed = self._client.items(f"actions/runs/{run.id}/artifacts", Artifact, "artifacts", **query)
        ours = f"{self._names.name}."
        return (
            a for a in itertools.islice(listed, _MAX_ARTIFACTS) if a.name.startswith(ours) and not a.expired
        )

    def _read(self, artifact: Artifact) -> Evidence:
        if self._downloads >= _MAX_DOWNLOADS or self._bytes >= _MAX_BYTES:
            return Evidence(
                unreadable=["Some results were not fetched: the run's artifacts are over the limit."]
            )
        self._downloads += 1
        kind = parse_artifact(artifact.name)[0]
        file = {"result": RESULTS_FILE, "lint": LINT_FILE}.get(kind, EVIDENCE_FILE)
        try:
            data = read_file(self._client, artifact, file)
            self._bytes += len(data)
            if kind == "result":
                return Evidence(results=[decode_results(data, artifact.name)])
            if kind == "lint":
                return Evidence(findings=decode(data, list[LintFinding], artifact.name))
            return decode(data, Evidence, artifact.name)
        except AccelciError as error:
            if isinstance(error, ApiError) and error.status >= 500:
                raise
            self._warn(str(error))
            return Evidence(unreadable=[error.cause])


def _is_whole(evidence: Evidence) -> bool:
    return bool(evidence.plans) and all(
        _has_ended(job.target, evidence)
        for plan in evidence.plans
        for job in plan.jobs
        if job.state is JobState.RUN and plan.covers(job.required)
    )


def _has_ended(target: str, evidence: Evidence) -> bool:
    """Whether a target has ended.

    Until then, a failed step may still replace results that a report has packed.
    """
    return any(ending.target in ("", target) for ending in evidence.endings)
