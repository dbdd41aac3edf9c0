"""What one job is asked to do, worked out from the config and the command line."""

import dataclasses
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from accelci import backends
from accelci.backends.cpu import FALLBACK
from accelci.backends.model import Backend, Environment
from accelci.config.container import ContainerOptions
from accelci.config.digests import suite_digests
from accelci.config.model import (
    DEFAULT_ARTIFACT_MIB,
    DEFAULT_JOB_TIMEOUT,
    DEFAULT_LEASE_TIMEOUT,
    Config,
    Suite,
    Target,
)
from accelci.config.needs import all_needs, with_needs
from accelci.errors import UsageError, suggest
from accelci.execution.model.arguments import split_arguments
from accelci.execution.model.axes import job_with_axes
from accelci.execution.model.choices import Choices
from accelci.execution.model.marker_use import may_use_markers
from accelci.execution.model.pytest_arguments import combined
from accelci.execution.model.selection import Selection
from accelci.execution.model.work import SuiteRun, Test, new_seed
from accelci.host.devices import falls_back_to_cpu, local_devices
from accelci.host.environment import axis_variables, changed, for_tests, python_path
from accelci.host.exports import exported
from accelci.job import JobSpec, labelled
from accelci.known_failures import KnownFailures
from accelci.results import Origin, Rerun, RunOptions
from accelci.shards import ShardFilter
from accelci.timings import Timings
from accelci.worker import emulation


@dataclass(kw_only=True)
class Request:
    """All that the config and the command line say about one job."""

    job: JobSpec
    backend: Backend
    limit: int  # devices that a test may ask for, and that the job may use at once
    promised: int = 0  # devices that the host must have
    suites: Sequence[SuiteRun] = ()
    env: dict[str, str]
    named_variables: Container[str] = ()  # those of `env` that the config names
    unset_variables: Container[str] = ()  # those that the config unsets
    setup_variables: dict[str, str] = field(default_factory=dict)  # credentials that tests do not get
    added_path: Sequence[str] = ()  # the folders that the job's steps put on PATH
    image: str = ""
    mounts: Sequence[str] = ()
    container: ContainerOptions = field(default_factory=ContainerOptions)
    python: str = ""
    setup: str = ""
    setup_timeout: float = DEFAULT_JOB_TIMEOUT
    lease_timeout: float = DEFAULT_LEASE_TIMEOUT
    max_artifact_mib: int = DEFAULT_ARTIFACT_MIB
    workspace: Path = field(default_factory=Path.cwd)
    timings: Timings = field(default_factory=Timings)
    definitions: dict[str, str] = field(default_factory=dict)  # of the suites
    selection: Selection = field(default_factory=Selection)
    known_failures: KnownFailures = field(default_factory=KnownFailures)
    choices: Choices = field(default_factory=Choices)
    seed: int = field(default_factory=new_seed)
    hash_seed: int | None = None  # overrides PYTHONHASHSEED
    is_local_target: bool = False  # nobody named the target
    has_some_suites: bool = False  # `--suite` leaves out others
    earlier_failures: Sequence[Rerun] = ()

    @property
    def emulated(self) -> bool:
        return backends.is_emulated(self.backend)

    @property
    def _label(self) -> str:
        return labelled(self.job.target, self.emulated)

    @property
    def is_partial(self) -> bool:
        return self.choices.is_partial or self.has_some_suites

    @property
    def wanted_python(self) -> str:
        """The version that `--axis` asks for, if no image or workflow step provides it."""
        return self.job.axes.get("python", "") if self.choices.axes and not self.image else ""

    def options(self) -> RunOptions:
        """Return what the results must say about the command line."""
        choices, words = self.choices, self.choices.pytest.words
        return RunOptions(
            seed=self.seed,
            local_target=self.is_local_target,
            needs_setup=bool(self.image and (self.setup or any(run.config.setup for run in self.suites))),
            some_suites=self.has_some_suites,
            pytest_args=words,
            filters_tests=choices.pytest.may_deselect,
            only_failed=bool(choices.reruns),
            in_order=choices.in_order,
            timeout=choices.timeout,
            repeat=choices.repeat,
            chosen_seed=choices.seed is not None or choices.hash_seed is not None,
        )

    def origin(self) -> Origin:
        return Origin.of(self.job.target, self.emulated, self.job.axes, self.options())

    def remarks(self, config: Config) -> Iterator[str]:
        """Say what users might not expect of this run."""
        choices, running = self.choices, {run.name for run in self.suites}
        if self.setup_variables:
            names = ", ".join(self.setup_variables)
            yield (
                f"Only `setup` gets {names}. To give tests a step's credentials, list them in "
                "`steps.credentials`."
            )
        if choices.axes and choices.axes != self.job.axes:
            yield f"This is the job with {', '.join(map('='.join, self.job.axes.items()))}."
        others = [
            name for name, suite in config.suites.items() if suite.kind != "pytest" and name not in running
        ]
        if others and choices.pytest.filters and not (choices.suites or choices.reruns):
            yield f"-k and -m choose among pytest's tests, so these suites are left out: {', '.join(others)}."

    def drop_setups(self) -> None:
        """Run no `setup`, neither the config's nor a suite's."""
        self.setup = ""
        self.suites = [dataclasses.replace(run, config=replace(run.config, setup="")) for run in self.suites]

    def likely_width(self, suite: SuiteRun) -> int:
        """Guess the most devices that a test of the suite needs, from an earlier run if there was one."""
        keys = self.timings.seconds.get(self._label, {}).get(suite.name, {})
        widths = (int(width) for key in keys if (width := key.partition(" ")[0]).isdecimal())
        return max(widths, default=max(suite.config.nproc, default=2))

    def recorded_seconds(self, test: Test) -> float | None:
        return self.timings.get(self._label, test.kind.suite.name, test.name, test.kind.nproc)


def local_target(config: Config, env: Environment) -> tuple[str, Target]:
    """The target that is most like this host, or one made up for it."""
    backend, devices = local_devices(env)
    name = backend.stack.name
    is_virtual = backends.is_virtual(backend)
    alike = {
        key: target
        for key, target in config.targets.items()
        if target.backend == name and (is_virtual or not target.emulate)
    }
    if alike:
        fitting = [key for key, target in alike.items() if name == "cpu" or target.devices <= len(devices)]
        key = (
            max(fitting, key=lambda k: alike[k].devices)
            if fitting
            else min(alike, key=lambda k: alike[k].devices)
        )
        return key, alike[key]
    widths = [count for suite in config.suites.values() for count in suite.nproc]
    offered = [target.devices for target in config.targets.values()] if name == "cpu" else [len(devices)]
    return name, Target(backend=name, runs_on=["local"], devices=max(1, *offered, *widths))


def _target_to_emulate(config: Config) -> tuple[str, Target]:
    """Return the first emulated target, or else the first that can be emulated."""
    able = [(key, target) for key, target in config.targets.items() if target.backend in emulation.BACKENDS]
    if not able:
        raise UsageError(
            "The config has no target that can be emulated.",
            f"Name one with --target {' or --target '.join(emulation.BACKENDS)}.",
        )
    return max(able, key=lambda entry: entry[1].emulate)


def _choose_target(config: Config, named: str | None, emulate: bool) -> tuple[str, Target]:
    if not named:
        return _target_to_emulate(config) if emulate else local_target(config, os.environ)
    # Every host can be a cpu host, or an emulated one.
    if named not in config.targets and named in ("cpu", *(emulation.BACKENDS if emulate else ())):
        widest = max(target.devices for target in config.targets.values())
        return named, Target(backend=named, runs_on=["local"], devices=widest)
    name = _known(named, list(config.targets), "target")
    return name, config.targets[name]


def _known(name: str, valid: Sequence[str], kind: str) -> str:
    found = next((key for key in valid if key == name), None) or next(
        (k for k in valid if k.lower() == name.lower()), None
    )
    if found is None:
        raise UsageError(f"The config has no {kind} '{name}'.", suggest(name, valid))
    return found


def _wanted_suites(config: Config, job: JobSpec, choices: Choices) -> list[str]:
    named = choices.suites or job.suites or config.suites
    wanted = [_known(suite, list(config.suites), "suite") for suite in named]
    if choices.pytest.filters and not choices.suites:
        wanted = [name for name in wanted if config.suites[name].kind == "pytest"]
    if choices.pytest.words and not any(config.suites[name].kind == "pytest" for name in wanted):
        raise UsageError(
            "The arguments after -- are for pytest, but no pytest suite would run.",
            "The arguments of `script` and `run` suites come only from the config.",
        )
    if choices.reruns:
        failed = {rerun.suite for rerun in choices.reruns}
        if not (wanted := [name for name in wanted if name in failed]):
            raise UsageError(
                f"The failures are in {', '.join(sorted(failed))}, which this run leaves out.",
                "Leave out --suite, -k and -m, or run without --failed.",
            )
    return wanted


def _changed_by(choices: Choices, name: str, suite: Suite) -> Suite:
    is_ordered = choices.in_order or any(rerun.needs and rerun.suite == name for rerun in choices.reruns)
    return replace(
        suite,
        spread=suite.spread and not is_ordered,
        timeout=choices.timeout or suite.timeout,
        retries=0 if choices.repeat else suite.retries,
        artifacts=[] if choices.lists_only else suite.artifacts,
    )


def _suite_runs(config: Config, request: Request) -> list[SuiteRun]:
    """Return the wanted suites and, unless single tests are wanted, those that they need."""
    selection, choices = request.selection, request.choices
    target, backend, limit = request.job.target, request.backend.stack.name, request.limit

    def fits(name: str) -> bool:
        suite = config.suites[name]
        # A pytest suite may have marked tests that are narrower than its `nproc`.
        return not suite.why_not(target, backend, limit, 0 if suite.kind == "pytest" else min(suite.nproc))

    def as_run(name: str) -> Suite:
        suite = _changed_by(choices, name, config.suites[name])
        own = selection.for_suite(name, suite, request.workspace)
        if fits(name) and (suite.kind == "pytest" or own.includes(name, name)):
            return replace(suite, needs=all_needs(config.suites, name))
        return replace(suite, setup="", needs=[], artifacts=[])  # this job has nothing of it to run

    wanted = _wanted_suites(config, request.job, choices)
    is_narrow = selection.tests or selection.reruns
    names = dict.fromkeys(wanted) if is_narrow else with_needs(config.suites, wanted, fits)
    return [SuiteRun(name, as_run(name), []) for name in names]


def with_arguments(request: Request, env: Environment) -> list[SuiteRun]:
    """Return the suites with their arguments, which may use the variables and files that `setup` has made."""

    def completed(run: SuiteRun) -> SuiteRun:
        suite = run.config
        # A pytest suite may have marked tests that are narrower than its `nproc`.
        narrowest = min(suite.nproc) if suite.kind == "script" else 0
        is_left_out = suite.why_not(request.job.target, request.backend.stack.name, request.limit, narrowest)
        if run.for_pytest or suite.kind == "run" or is_left_out:
            return run
        directory = request.workspace / suite.working_directory
        known = changed({**env, "ACCELCI_BACKEND": request.backend.stack.name}, suite.env)
        arguments = split_arguments(run.name, suite.command, known, directory)
        if suite.kind == "pytest":
            arguments = combined(arguments, request.choices.pytest.words)
        has_unmarked = suite.kind == "pytest" and suite.nproc
        may_mark = not has_unmarked or may_use_markers(
            request.workspace, directory, [*arguments, *python_path(known)]
        )
        return dataclasses.replace(run, arguments=arguments, may_use_markers=may_mark, seed=request.seed)

    return list(map(completed, request.suites))


def _selection(choices: Choices, shard: ShardFilter | None) -> Selection:
    return Selection(
        tests=[test.removeprefix(f"{Path.cwd()}/") or "." for test in choices.tests],
        shard=shard,
        in_order=choices.in_order,
        reruns=choices.reruns,
        may_be_empty=bool(choices.pytest.words),
        lists_only=choices.lists_only,
    )


def _with_choices(request: Request, config: Config) -> Request:
    """Fill in the suites and the seeds."""
    choices, digests = request.choices, suite_digests(config)
    request.suites = _suite_runs(config, request)
    request.definitions = {run.name: digests[run.name] for run in request.suites}
    left_out = set(request.job.suites or config.suites) - request.definitions.keys()
    request.has_some_suites = bool(choices.suites and left_out)
    seeds = (choices.seed, *(rerun.seed for rerun in choices.reruns), request.seed)
    request.seed = next(seed for seed in seeds if seed is not None)
    hash_seeds = [choices.hash_seed, choices.seed]
    for failure in choices.reruns[:1]:  # its hashes are repeated, whatever this shell's PYTHONHASHSEED
        hash_seeds += [failure.origin.hash_seed, None if choices.repeat else failure.seed]
    request.hash_seed = next((seed for seed in hash_seeds if seed is not None), None)
    return request


def make_request(
    config: Config,
    job: JobSpec | None,
    target_name: str | None,
    choices: Choices,
    frozen: Timings | None = None,
    emulate: bool = False,
) -> Request:
    named = target_name or (job.target if job else None)
    name, target = _choose_target(config, named, emulate)
    backend = backends.choose(target.backend, os.environ, emulate=emulate or target.emulate)
    label = labelled(name, backends.is_emulated(backend))
    job = job_with_axes(config, name, choices.axes) if choices.axes else job or JobSpec(id=name, target=name)
    # A hardware target's image holds the vendor's own stack.
    is_as_configured = name in config.targets and backends.is_emulated(backend) == target.emulate
    uses_image = is_as_configured and (named or "image" in job.axes)
    explicit = {**axis_variables(job.axes), **config.env, **target.env}
    exports = exported(os.environ)
    named_secrets = {*explicit, *config.secrets, *target.secrets, *config.steps_of(target).credentials}
    withheld = for_tests(exports.credentials(allowed=named_secrets))
    timings = frozen or Timings()
    request = Request(
        job=job,
        backend=FALLBACK if not named and falls_back_to_cpu(backend, os.environ) else backend,
        limit=target.devices,
        promised=target.devices if named else 0,
        env=changed(for_tests(os.environ), {**dict.fromkeys(withheld), **explicit}),
        named_variables={*named_secrets, *exports.variables},
        setup_variables=withheld,
        added_path=exports.path,
        unset_variables={name for name, value in explicit.items() if value is None},
        image=(job.axes.get("image") or target.image) if uses_image else "",
        mounts=target.mounts,
        container=target.container,
        python=target.python or config.python,
        setup=config.setup if target.setup is None else target.setup,
        setup_timeout=target.job_timeout,
        lease_timeout=config.lease_timeout,
        max_artifact_mib=config.max_artifact_mib,
        timings=timings,
        selection=_selection(choices, ShardFilter(job.shard, timings, label) if job.shard else None),
        choices=choices,
        is_local_target=not named,
        known_failures=KnownFailures.of(config, name, target.backend, backends.is_emulated(backend)),
    )
    return _with_choices(request, config)
