"""The shape of accelci.yml. Descriptions here become the JSON Schema's hover text."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from accelci.config.container import ContainerOptions
from accelci.config.lint import Lint
from accelci.config.steps import Steps

MAX_DEVICES = 64
DEFAULT_TIMEOUT = 600.0
DEFAULT_LEASE_TIMEOUT = 3600.0
DEFAULT_ARTIFACT_MIB = 512
DEFAULT_JOB_TIMEOUT = 6 * 3600.0
DEFAULT_RETENTION_DAYS = 14  # action.yml has it too
TARGET_PREFIX = "target:"  # marks a key of `known-failures` as a target's name
MAX_JOBS = 256  # GitHub's limit for a matrix

Count = Annotated[int, Meta(ge=1, le=MAX_DEVICES)]
Seconds = Annotated[float, Meta(gt=0, le=5 * 86400)]
Text = Annotated[str, Meta(min_length=1)]
Name = Annotated[str, Meta(pattern=r"^\w[\w.+-]*$", max_length=64)]
VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Env = Annotated[dict[VariableName, str | None], Meta(description="Environment variables; null unsets one.")]
Python = Annotated[str, Meta(description="The test interpreter: a path, or a command on PATH.")]
Setup = Annotated[str, Meta(description="Shell commands that run before the suites in a CI job.")]
SuiteKind = Literal["pytest", "script", "run"]
EventKind = Literal["pull-request", "push", "tag", "schedule", "merge-queue", "manual"]
Axes = Annotated[
    dict[VariableName, Annotated[list[Text], Meta(min_length=1)]],
    Meta(description="One job per combination of these values. Tests get each as ACCELCI_AXIS_<NAME>."),
]
Secrets = Annotated[list[VariableName], Meta(description="GitHub secrets that setup and tests may read.")]
Schedule = Annotated[list[Text], Meta(description="Cron lines, in UTC.")]
Combinations = list[Annotated[dict[VariableName, Text], Meta(min_length=1)]]


class Section(Struct, rename="kebab", forbid_unknown_fields=True):
    """The base of the config's mappings: keys are kebab-case, and an unknown one is an error."""


class When(Section, kw_only=True):
    """Run only on these events, and then only if a path or a label matches."""

    events: list[EventKind] = []
    paths: Annotated[
        list[Text], Meta(description="Run if a changed file matches one of these .gitignore patterns.")
    ] = []
    paths_ignore: Annotated[
        list[Text], Meta(description="Ignore changes to files that match these patterns.")
    ] = []
    labels: Annotated[list[Text], Meta(description="Run if the pull request has one of these labels.")] = []
    drafts: Annotated[bool, Meta(description="Whether it runs for draft pull requests.")] = True

    def allows(self, event: EventKind) -> bool:
        """Whether `events` allows this event. As on GitHub, `push` includes the push of a tag."""
        return not self.events or event in self.events or (event == "tag" and "push" in self.events)


class FailureIssue(Section, kw_only=True):
    """The issue that lists what fails in scheduled runs."""

    labels: Annotated[list[Text], Meta(description="Labels that it is opened with.")] = []
    assignees: Annotated[list[Text], Meta(description="Logins that it is assigned to.")] = []


class Install(Section, kw_only=True):
    """How the action gets accelci on a host that cannot reach the public package index."""

    index_url: Annotated[str, Meta(description="The address of a mirror of the package index.")] = ""
    preinstalled: Annotated[
        str, Meta(description="The path or command of an accelci that is already installed.")
    ] = ""


class Checkout(Section, kw_only=True):
    """Options of actions/checkout in the test jobs."""

    submodules: Literal["false", "true", "recursive"] = "false"
    lfs: bool = False
    fetch_depth: Annotated[int, Meta(ge=0, description="Commits to fetch; 0 for all.")] = 1


class Target(Section, kw_only=True):
    """A kind of host that tests run on, with its backend, runner labels and number of devices."""

    backend: Annotated[str, Meta(description="The vendor stack. Defaults to the target's name.")] = ""
    emulate: Annotated[bool, Meta(description="Whether its npu or mlu devices are emulated.")] = False
    runs_on: Annotated[list[Text], Meta(min_length=1, description="Runner labels.")]
    devices: Annotated[
        Count, Meta(description="How many devices each host must have, and a job may use at once.")
    ]
    required: Annotated[
        bool, Meta(description="Whether this target must pass for the gate, the required check, to pass.")
    ] = True
    python: Python = ""
    setup: Setup | None = None
    env: Env = {}
    image: Annotated[str, Meta(description="The container image that the tests run in.")] = ""
    mounts: Annotated[list[Text], Meta(description="Bind mounts, as HOST:CONTAINER[:ro].")] = []
    container: ContainerOptions = field(default_factory=ContainerOptions)
    runner_group: Annotated[str, Meta(description="The runner group that the hosts are in.")] = ""
    hosted: Annotated[bool, Meta(description="Whether forks may use it without approval.")] | None = None
    autoscaled: Annotated[bool, Meta(description="Whether runners appear only once a job waits.")] = False
    shards: Annotated[
        int, Meta(ge=1, description="The number of jobs that this target's tests are split over.")
    ] = 1
    job_timeout: Annotated[Seconds, Meta(description="The time limit of a whole job, in seconds.")] = (
        DEFAULT_JOB_TIMEOUT
    )
    axes: Axes = {}
    when: When | None = None
    schedule: Schedule = []
    secrets: Secrets = []
    install: Install | None = None
    steps: Steps | None = None


class Suite(Section, kw_only=True):
    """Something to run, with a pinned process count. Give one of pytest, script and run."""

    pytest: Annotated[str, Meta(description="pytest's arguments.")] | None = None
    script: Annotated[Text, Meta(description="A Python file or `-m module`, with arguments.")] | None = None
    run: Annotated[Text, Meta(description="A shell command.")] | None = None
    nproc: Annotated[
        list[Count], Meta(description="The number of devices. A list runs the suite once for each number.")
    ] = []
    nodes: Annotated[
        Count, Meta(description="The number of pretend hosts that the ranks are split over.")
    ] = 1
    timeout: Annotated[
        Seconds, Meta(description="The time limit in seconds of each test, or of the script or command.")
    ] = DEFAULT_TIMEOUT
    retries: Annotated[int, Meta(ge=0, le=10, description="Further attempts after a failure.")] = 0
    spread: Annotated[bool, Meta(description="Whether parts of this suite may run side by side.")] = True
    share: (
        Annotated[Count, Meta(description="How many tests may run at once on the same devices.")] | None
    ) = None
    isolate: Annotated[Literal["none", "test"], Meta(description="`test`: new processes for each test.")] = (
        "none"
    )
    working_directory: Annotated[Text, Meta(description="The folder that the suite runs in.")] = "."
    warm: Annotated[bool, Meta(description="Whether processes may start with torch already imported.")] = True
    watch: Annotated[
        bool, Meta(description="Whether to compare the ranks' collectives, to find mismatches and deadlocks.")
    ] = True
    find_culprits: Annotated[
        bool, Meta(description="Whether failed tests run again to find their cause.")
    ] = True
    backends: Annotated[list[str], Meta(description="Run only on these backends.")] = []
    targets: Annotated[list[Text], Meta(description="Run only on these targets.")] = []
    schedule: Schedule = []
    env: Env = {}
    setup: Annotated[str, Meta(description="Shell commands that run before this suite in a CI job.")] = ""
    needs: Annotated[list[Text], Meta(description="Suites that must pass before this one starts.")] = []
    artifacts: Annotated[list[Text], Meta(description="Files to keep with the results (globs).")] = []
    junit: Annotated[list[Text], Meta(description="JUnit files that a `run` command writes (globs).")] = []
    when: When | None = None

    @property
    def kind(self) -> SuiteKind:
        return "pytest" if self.pytest is not None else "script" if self.script else "run"

    @property
    def command(self) -> str:
        return self.pytest or self.script or self.run or ""

    def why_not(self, target: str, backend: str, devices: int, nproc: int) -> str:
        """Why a target cannot run this suite at this width; empty if it can."""
        for name, allowed in ((target, self.targets), (backend, self.backends)):
            if allowed and name not in allowed:
                return f"runs only on {', '.join(allowed)}"
        if nproc > devices:
            return f"needs {nproc} devices; the target has {devices}"
        return ""


class Config(Section, kw_only=True):
    """accelci.yml"""

    setup: Setup = ""
    python: Python = ""
    env: Env = {}
    lease_timeout: Annotated[Seconds, Meta(description="Seconds to wait for devices that others hold.")] = (
        DEFAULT_LEASE_TIMEOUT
    )
    targets: Annotated[dict[Name, Target], Meta(min_length=1)]
    suites: Annotated[dict[Name, Suite], Meta(min_length=1)]
    axes: Axes = {}
    exclude: Annotated[Combinations, Meta(description="Drop the jobs with this target and axis values.")] = []
    include: Annotated[Combinations, Meta(description="Add jobs with this target and axis values.")] = []
    when: When | None = None
    known_failures: Annotated[
        dict[Text, list[Text] | dict[Text, str]],
        Meta(description="Tests expected to fail, per backend or target: a list, or each with a reason."),
    ] = {}
    branches: Annotated[list[Text], Meta(description="A push to one of these branches starts a run.")] = (
        field(default_factory=lambda: ["main", "master"])
    )
    tags: Annotated[
        list[Text], Meta(description="A pushed tag that matches one of these GitHub patterns starts a run.")
    ] = []
    schedule: Schedule = []
    failure_issue: Annotated[
        bool | FailureIssue, Meta(description="Keep an issue open while scheduled runs fail.")
    ] = False
    retention_days: Annotated[int, Meta(ge=1, le=400, description="Days that GitHub keeps results.")] = (
        DEFAULT_RETENTION_DAYS
    )
    max_artifact_mib: Annotated[
        int, Meta(ge=1, description="The most MiB of artifacts that one job keeps.")
    ] = DEFAULT_ARTIFACT_MIB
    checkout: Checkout = field(default_factory=Checkout)
    secrets: Secrets = []
    install: Install = field(default_factory=Install)
    steps: Steps = field(default_factory=Steps)
    pip_cache: Annotated[bool, Meta(description="Whether hosted jobs cache pip's downloads.")] = True
    lint: Lint = field(default_factory=Lint)
    control_runs_on: Annotated[
        list[Text], Meta(min_length=1, description="Runner labels for the jobs that plan and report.")
    ] = field(default_factory=lambda: ["ubuntu-latest"])

    @property
    def cron_lines(self) -> list[str]:
        """Return the cron lines of the top level, the targets and the suites, each once."""
        sections: list[Config | Target | Suite] = [self, *self.targets.values(), *self.suites.values()]
        return list(dict.fromkeys(line for section in sections for line in section.schedule))

    def schedule_of(self, target: str, suite: str) -> list[str]:
        """The cron lines that run this suite on this target."""
        return self.suites[suite].schedule or self.targets[target].schedule or self.schedule

    def steps_of(self, target: Target) -> Steps:
        return self.steps.around(target.steps)
