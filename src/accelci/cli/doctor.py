import os
from pathlib import Path

import click

from accelci import backends
from accelci.cli.options import config_option, emulate_option, python_option, setup_option
from accelci.config import load_config
from accelci.doctor.basic import Doctor
from accelci.events import Event, JobStarted
from accelci.execution.model.request import Request, make_request
from accelci.host.devices import local_devices
from accelci.host.environment import for_tests
from accelci.host.scratch import scratch_folder
from accelci.job import JobSpec
from accelci.report.terminal import Terminal
from accelci.results import Verdict


@click.command("doctor")
@config_option
@click.option("--target", metavar="NAME", help="Check this host against a target of the config.")
@click.option("--backend", metavar="NAME", help="Check this vendor stack, with no config.")
@emulate_option
@python_option
@setup_option
@click.pass_context
def command(
    ctx: click.Context,
    config_path: Path,
    target: str | None,
    backend: str | None,
    emulate: bool,
    python: str | None,
    setup: bool,
) -> None:
    """Prove that this host can run tests, or say what to fix."""
    if not backend and (target or setup or config_path.exists()):
        request = make_request(load_config(config_path), None, target, (), (), None, emulate=emulate)
    else:
        request = _without_config(backend, emulate)
    request.python = python or request.python
    request.setup = request.setup if setup else ""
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


def _without_config(name: str | None, emulate: bool) -> Request:
    if name or emulate:
        backend = backends.choose(name or os.environ.get("ACCELCI_BACKEND", ""), os.environ, emulate=emulate)
        devices = backend.discover(os.environ)
    else:
        backend, devices = local_devices(os.environ)
    stack = backend.stack.name
    return Request(
        job=JobSpec(id=stack, target=stack),
        backend=backend,
        limit=2 if backends.is_virtual(backend) else max(1, len(devices)),
        env=for_tests(os.environ),
    )
