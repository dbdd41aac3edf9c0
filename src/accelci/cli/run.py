import contextlib
import signal
from pathlib import Path

import click

from accelci.cli.options import config_option, emulate_option, python_option, read_dash, setup_option
from accelci.config import load_config
from accelci.errors import InfrastructureError
from accelci.execution.gangs.interpreters import warm_up
from accelci.execution.model.request import make_request
from accelci.execution.outcomes import outputs
from accelci.plan.outputs import parse_job

_DEFAULT_OUT = "accelci-results"


class _RunCommand(click.Command):
    """A command that removes an earlier run's results even when it refuses its command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            only_out = click.Command("run", params=[click.Option(["--out"], type=str)], add_help_option=False)
            parsed = only_out.make_context("run", args, resilient_parsing=True, ignore_unknown_options=True)
            outputs.clear(Path(parsed.params.get("out") or _DEFAULT_OUT))
            raise


@click.command("run", cls=_RunCommand)
@config_option
@click.option(
    "--target",
    metavar="NAME",
    help="The target that this host is.  [default: the local accelerator, else cpu]",
)
@emulate_option
@click.option("--suite", "suites", metavar="NAME", multiple=True, help="Run only this suite. Repeatable.")
@click.option(
    "--test", "tests", metavar="NODE_ID", multiple=True, help="Run only this test, class or file. Repeatable."
)
@click.option("--in-order", is_flag=True, help="Run the tests one by one, in the order of --test.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=_DEFAULT_OUT,
    show_default=True,
    help="Where results and logs go.",
)
@python_option
@setup_option
@click.option(
    "--job", metavar="JSON", callback=read_dash, help="An entry of `accelci plan --json`; `-` reads stdin."
)
@click.option(
    "--timings", type=click.Path(path_type=Path), help="The recorded durations that shards are cut by."
)
@click.pass_context
def command(
    ctx: click.Context,
    config_path: Path,
    target: str | None,
    emulate: bool,
    suites: tuple[str, ...],
    tests: tuple[str, ...],
    in_order: bool,
    out: Path,
    python: str | None,
    setup: bool,
    job: str | None,
    timings: Path | None,
) -> None:
    """Run the suites on this host."""
    folder = outputs.OutputFolder(out)  # first, so that no error below leaves an earlier run's green behind
    frozen = outputs.frozen_timings(timings) if timings else None
    config = load_config(config_path)
    spec = parse_job(job, list(config.suites)) if job else None
    request = make_request(config, spec, target, suites, tests, frozen, in_order, emulate)
    request.python = python or request.python
    if not setup:
        request.drop_setups()
    zygotes = None
    if not request.setup and not request.image:
        with contextlib.suppress(InfrastructureError):  # the supervisor meets it again, and records it
            zygotes = warm_up(request, request.env)

    # Imported only now, while torch loads on another core.
    from accelci.cli.messages import warn
    from accelci.execution.stages import StagedSupervisor
    from accelci.report.background_stdout import BackgroundStdout
    from accelci.report.terminal import Terminal
    from accelci.worker.process.processes import STOP_SIGNALS

    if not request.timings.seconds:
        request.timings = outputs.cached_timings(request.workspace)
    if request.setup_variables:
        names = ", ".join(request.setup_variables)
        click.echo(f"Only `setup` gets {names}. To give tests a step's credentials, see `steps.credentials`.")
    stdout = BackgroundStdout()
    terminal = Terminal(stdout)
    supervisor = StagedSupervisor(request, terminal, folder.path, folder.save)
    try:
        result = supervisor.run(zygotes)
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # we are moments from the end
        folder.finish(result)
        outputs.remember_timings(result, request.workspace)
        terminal.summarise([result], details=False, out=out)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        stdout.close(0.5 if supervisor.signal else None)
    for name, path in folder.displaced().items():
        warn(f"A test wrote its own {name} into --out, so accelci's is {path}. Give the test another folder.")
    ctx.exit(128 + supervisor.signal if supervisor.signal else result.verdict().exit_code)
