import contextlib
import dataclasses
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from accelci.cli.options import config_option, emulate_option, python_option, read_dash, setup_option
from accelci.cli.run_line import PYTEST_WORDS, RunCommand, read_axes
from accelci.config import load_config
from accelci.config.model import Config
from accelci.errors import ExitCode, InfrastructureError, UsageError
from accelci.execution.gangs.interpreters import warm_up
from accelci.execution.gangs.zygotes import Zygotes
from accelci.execution.model.choices import Choices
from accelci.execution.model.failed import choose_failed_job, moved_to
from accelci.execution.model.pytest_arguments import PytestArguments
from accelci.execution.model.request import Request, make_request
from accelci.execution.outcomes import last_run, outputs
from accelci.plan.outputs import parse_job
from accelci.results import DEFAULT_OUT, Rerun, Verdict

_PATH = click.Path(path_type=Path)
_SEED = click.IntRange(0, 2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class _Options:
    """The options that say where and how a job runs. `Choices` has those that say what runs."""

    config_path: Path
    target: str | None
    emulate: bool
    failed: bool
    failed_from: Path | None
    verbose: bool
    out: Path
    python: str | None
    setup: bool
    job: str | None
    timings: Path | None


@click.command("run", cls=RunCommand, context_settings={"allow_extra_args": True})
@config_option
@click.option(
    "--target",
    metavar="NAME",
    help="Run as this target of the config.  [default: the local accelerator, else cpu]",
)
@emulate_option
@click.option(
    "--axis",
    "axes",
    metavar="NAME=VALUE",
    multiple=True,
    callback=read_axes,
    help="Run as the matrix job that has this axis value. Repeatable.",
)
@click.option("--suite", "suites", metavar="NAME", multiple=True, help="Run only this suite. Repeatable.")
@click.option(
    "--test", "tests", metavar="ID", multiple=True, help="Run only this test, file or folder. Repeatable."
)
@click.option("--in-order", is_flag=True, help="Run the tests one by one, in the order of --test.")
@click.option("--failed", is_flag=True, help="Run only what has not passed since the last full run.")
@click.option("--failed-from", type=_PATH, help="Run only what failed in these results, such as CI's.")
@click.option("--list", "lists_only", is_flag=True, help="Show what would run, and run nothing.")
@click.option(
    "--repeat", type=click.IntRange(1), metavar="N", help="Run everything N times. Any failure counts."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 5 * 86400, min_open=True),
    metavar="SECONDS",
    help="The time limit of each test, in place of its suite's.",
)
@click.option(
    "--seed", type=_SEED, metavar="N", help="The seed for hashes and for plugins that shuffle tests."
)
@click.option("--hash-seed", type=_SEED, metavar="N", help="PYTHONHASHSEED, if it should differ from --seed.")
@click.option("-v", "--verbose", is_flag=True, help="Print a line for every test.")
@click.option("--out", type=_PATH, default=DEFAULT_OUT, show_default=True, help="Where results and logs go.")
@python_option
@setup_option
@click.option(
    "--job", metavar="JSON", callback=read_dash, help="An entry of `accelci plan --json`; `-` reads stdin."
)
@click.option(
    "--timings", type=_PATH, help="A file of recorded durations, by which the tests are split into shards."
)
@click.pass_context
def command(ctx: click.Context, /, **given: Any) -> None:
    """Run the suites on this host.

    Arguments after -- are added to those of the pytest suites, as in `accelci run -- -k name -x`.
    """
    options = _Options(**{field.name: given.pop(field.name) for field in dataclasses.fields(_Options)})
    with contextlib.nullcontext() if given["lists_only"] else last_run.no_green_if_refused(options.out):
        added = PytestArguments.of(ctx.meta[PYTEST_WORDS])
    given["tests"] += added.paths
    given["lists_only"] |= added.collect_only
    choices = Choices(repeat=given.pop("repeat") or 0, pytest=added, **given)
    failures = []
    if options.failed or options.failed_from or added.last_failed:
        place = options.failed_from or options.out
        if not (failures := last_run.failures_in(place)):
            click.echo(f"No failure is left in {place}, so no test ran. For all tests, leave out --failed.")
            ctx.exit(ExitCode.FAILED)
    if choices.lists_only:
        ctx.exit(_list(options, *_prepare(options, choices, failures)))
    if not (failures or choices.is_partial or choices.suites or choices.axes):
        last_run.forget_green(options.out)  # at once, so that not even a kill below leaves them
    with last_run.no_green_if_refused(options.out):
        config, request = _prepare(options, choices, failures)
    may_be_partial = request.is_partial or bool(request.wanted_python)
    if may_be_partial and not failures:
        request.earlier_failures = last_run.carried_failures(options.out)
    ctx.exit(_run(options, config, request, last_run.open_folder(options.out, may_be_partial)))


def _prepare(options: _Options, choices: Choices, failures: list[Rerun]) -> tuple[Config, Request]:
    frozen = outputs.frozen_timings(options.timings) if options.timings else None
    config = load_config(options.config_path)
    if options.job and (choices.axes or failures):
        raise UsageError(
            "--job names a whole job, so it cannot be combined with --axis or --failed.", "Use --target."
        )
    spec = parse_job(options.job, list(config.suites)) if options.job else None
    target, emulate, needs_setup = options.target, options.emulate, False
    others: list[Rerun] = []
    if failures:
        target, emulate, choices, needs_setup, others = choose_failed_job(
            config, failures, target, emulate, choices
        )
    request = make_request(config, spec, target, choices, frozen, emulate)
    request.python = options.python or request.python
    if not (options.setup or needs_setup):
        request.drop_setups()
    request.earlier_failures = [*moved_to(request.origin(), choices.reruns), *others]
    return config, request


def _warm_up(request: Request) -> Zygotes | None:
    if not request.setup and not request.image:
        with contextlib.suppress(InfrastructureError):  # the supervisor meets it again, and records it
            return warm_up(request, request.env)
    return None


def _run(options: _Options, config: Config, request: Request, folder: outputs.OutputFolder) -> int:
    zygotes = _warm_up(request)

    # Imported only now, while torch loads on another core.
    from accelci.cli.messages import say, warn
    from accelci.cli.run_offers import offer_other_devices
    from accelci.execution.stages import StagedSupervisor
    from accelci.report.background_stdout import BackgroundStdout
    from accelci.report.reproduce import Locations
    from accelci.report.terminal import Terminal
    from accelci.worker.process.processes import STOP_SIGNALS

    if not request.timings.seconds:
        request.timings = outputs.cached_timings(request.workspace)
    for remark in request.remarks(config):
        say(remark)
    stdout = BackgroundStdout()
    locations = Locations(str(options.config_path), options.python or "", str(options.out))
    terminal = Terminal(stdout, locations, options.verbose or request.choices.pytest.verbose)
    supervisor = StagedSupervisor(request, terminal, folder.path, folder.save)
    try:
        result = supervisor.run(zygotes)
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # we are moments from the end
        if request.wanted_python and not result.is_partial:
            last_run.drop_earlier_runs(folder.path, result)
        folder.finish(result)
        if not result.alteration:
            outputs.remember_timings(result, request.workspace)
        terminal.summarise([result], details=False)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        stdout.close(0.5 if supervisor.signal else None)
    for name, path in folder.displaced().items():
        warn(f"A test wrote its own {name} into --out, so accelci's is {path}. Give the test another folder.")
    offer_other_devices(config, request, result)
    return 128 + supervisor.signal if supervisor.signal else result.verdict().exit_code


def _list(options: _Options, config: Config, request: Request) -> int:
    zygotes = _warm_up(request)

    from accelci.cli.messages import say
    from accelci.cli.run_offers import offer_other_devices
    from accelci.execution.stages import StagedSupervisor
    from accelci.report.listing import listing_lines, print_obstacles, would_run

    with tempfile.TemporaryDirectory() as folder:
        supervisor = StagedSupervisor(request, print_obstacles, Path(folder), lambda _: None)
        result = supervisor.run(zygotes)
    if supervisor.signal:
        return 128 + supervisor.signal
    say("\n".join(listing_lines(result)))
    offer_other_devices(config, request, result)
    is_listed = result.verdict() in (Verdict.PASSED, Verdict.NO_TESTS) and any(map(would_run, result.cases))
    return ExitCode.PASSED if is_listed else result.verdict().exit_code
