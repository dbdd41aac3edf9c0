"""What a run sets out to do. Results are judged against it."""

from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from accelci.config.model import MAX_JOBS, EventKind
from accelci.job import Shard, labelled

# The targets that a workflow runs. Every plan describes the others too.
Scope = Literal["all", "required", "optional"]
# Maps a job (without its shard) to its suites, and each suite to its failures as "<nproc> <case name>". A
# suite that passed has an empty list.
Failing = dict[str, dict[str, list[str]]]
# Has the same keys, and maps each failure to the last commit without it, if that is known. The name "" stands
# for every other test.
PassedAt = dict[str, dict[str, dict[str, str]]]


class JobState(Enum):
    """What the plan decided for a job."""

    RUN = "run"
    KEPT = "kept"  # an earlier run of this commit has its result
    WAITING = "waiting"  # for a maintainer's approval
    OFFLINE = "offline"
    OFF = "off"  # switched off by the repository variable
    UNSELECTED = "skip"


class Job(Struct, kw_only=True, omit_defaults=True):
    """One matrix entry, with what the plan decided for it and why."""

    id: str
    target: str
    backend: str
    emulated: bool = False
    devices: int = 0  # that the target promises
    axes: dict[str, str] = {}
    shard: Shard | None = None
    required: bool = True
    state: JobState = JobState.RUN
    reason: str = ""
    suites: list[str] = []  # selected, whether or not they fit the target
    left_out: dict[str, str] = {}  # suite -> why it does not run here
    kept_from: str = ""  # a run's id
    failed_before: bool = False  # its target failed on this commit, so it stays selected until it passes

    @property
    def label(self) -> str:
        """Its target's name, which says so if the devices are emulated."""
        return labelled(self.target, self.emulated)

    @property
    def name(self) -> str:
        values = ", ".join(f"{axis} {value}" for axis, value in self.axes.items())
        shard = f" {self.shard.index}/{self.shard.count}" if self.shard else ""
        return self.label + (f" ({values})" if values else "") + shard

    @property
    def fitting_suites(self) -> list[str]:
        """The selected suites that its target can run."""
        return [suite for suite in self.suites if suite not in self.left_out]

    @property
    def series(self) -> str:
        """The id that a job's shards share."""
        return labelled(self.id.partition("@")[0], self.emulated)


class Base(Struct, kw_only=True):
    """What fails on the branch that the change is compared with."""

    branch: str
    failing: Failing = {}
    passed_at: PassedAt = {}  # only for a scheduled run


class Plan(Struct, kw_only=True):
    """Every job of a config for one run, and what they were chosen for."""

    config: str = ""  # its path
    scope: Scope = "all"
    event: EventKind | None = None
    commits: list[str] = []  # the one reported against, then the merge commit that is tested
    pull: int = 0  # the pull request's number
    base_branch: str = ""  # the pull request's
    config_digest: str = ""
    definitions: dict[str, str] = {}  # a digest of each suite's config
    awaited_labels: list[str] = []  # unset labels that would select more work; in lower case
    # what narrows this run, if other runs of its event test other things: a cron line, or "partial"
    part: str = ""
    draft: bool = False  # required work waits until the pull request is ready
    scheduled: dict[str, list[str]] = {}  # in a scheduled run: each target's suites, over all cron lines
    run_id: str = ""
    run_attempt: int = 1
    derived: bool = False  # worked out afterwards, by a report that was given no plan
    jobs: Annotated[list[Job], Meta(max_length=MAX_JOBS)] = []
    base: Base | None = None
    notes: list[str] = []
    error: str = ""  # why there are no jobs
    outdated: str = ""  # what has changed since, so that its results give no verdict; the gate sets this

    def covers(self, required: bool) -> bool:
        return self.scope in ("all", "required" if required else "optional")
