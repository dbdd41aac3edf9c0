import os
from pathlib import Path

import click

from accelci import backends
from accelci.cli.options import config_option, emulate_option, python_option, setup_option
from accelci.config import load_config
from accelci.doctor.basic import Doctor
from accelci.doctor.checks import CHECKS
from accelci.errors import UsageError
from accelci.events import Event, JobStarted
from accelci.execution.model.choices import Choices
from accelci.execution.model.request import Request, make_request
from accelci.host.devices import local_devices
from accelci.host.environment import for_tests
from accelci.host.scratch import scratch_folder
from accelci.job import JobSpec
from accelci.report.terminal import Terminal
from accelci.results import Verdict

# The number of virtual devices without a config, by whether the checks are thorough. Checking a subset of the
# devices needs three.
_VIRTUAL_DEVICES = {False: 2, True: 3}


@click.command("doctor")
@config_option
@click.option("--target", metavar="NAME", help="Check this host against a target of the config.")
@click.option("--backend", metavar="NAME", help="Check this vendor stack, with no config.")
@emulate_option
@python_option
@setup_option
@click.option("--thorough", is_flag=True, help="Test every assumption that accelci makes about the hardware.")
@click.option(
    "--check",
    "only",
    type=click.Choice(list(CHECKS), case_sensitive=False),
    metavar="NAME",
    multiple=True,
    help=f"Run only this thorough check, after the basic ones. Repeatable: {', '.join(CHECKS)}.",
)
@click.option("--image", metavar="IMAGE", help="The image for the container check.  [default: the target's]")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the thorough checks' results and the vendor tools' output to this file, for a bug report. "
    "Names, addresses and serial numbers are replaced.",
)
@click.pass_context
def command(
    ctx: click.Context,
    config_path: Path,
    target: str | None,
    backend: str | None,
    emulate: bool,
    python: str | None,
    setup: bool,
    thorough: bool,
    only: tuple[str, ...],
    image: str | None,
    report: Path | None,
) -> None:
    """Check that this host can run tests, or say what to fix.

    Each of --check, --image and --report implies --thorough.
    """
    is_thorough = bool(thorough or only or image or report)

    def make() -> Request:
        if not backend and (target or setup or config_path.exists()):
            request = make_request(load_config(config_path), None, target, Choices(), emulate=emulate)
        else:
            request = _without_config(backend, emulate, _VIRTUAL_DEVICES[is_thorough])
        request.setup = request.setup if setup else ""
        return request

    if is_thorough:
        from accelci.doctor.command import Thorough

        if report and not os.access(report.parent, os.W_OK):  # say so now, and not after the checks
            raise UsageError(f"Cannot write into the folder {report.parent}.", "Give --report another path.")
        ctx.exit(Thorough(only, python or "", image or "").run(make, report))
    request = make()
    request.python = python or request.python
    _check_basics(ctx, request)


def _check_basics(ctx: click.Context, request: Request) -> None:
    terminal = Terminal()

    def listen(event: Event) -> None:
        if not isinstance(event, JobStarted):
            terminal(event)

    with scratch_folder() as logs:
        doctor = Doctor(request, listen, logs, lambda result: None)
        doctor.say_ok = terminal.passed_check
        result = doctor.run()
    if doctor.signal:
        ctx.exit(128 + doctor.signal)
    verdict = result.verdict()
    if verdict is not Verdict.NO_TESTS:
        ctx.exit(verdict.exit_code)
    click.echo(f"This host can run tests{' on emulated devices' * request.emulated}.")


def _without_config(name: str | None, emulate: bool, virtual_devices: int) -> Request:
    if name or emulate:
        backend = backends.choose(name or os.environ.get("ACCELCI_BACKEND", ""), os.environ, emulate=emulate)
        devices = backend.discover(os.environ)
    else:
        backend, devices = local_devices(os.environ)
    stack = backend.stack.name
    return Request(
        job=JobSpec(id=stack, target=stack),
        backend=backend,
        limit=virtual_devices if backends.is_virtual(backend) else max(1, len(devices)),
        env=for_tests(os.environ),
    )
