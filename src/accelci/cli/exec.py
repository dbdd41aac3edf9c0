import os
import shlex

import click

from accelci import backends
from accelci.backends import unlisted
from accelci.backends.cpu import usable_cores
from accelci.cli.options import emulate_option
from accelci.config.model import DEFAULT_LEASE_TIMEOUT, MAX_DEVICES
from accelci.host.command import run_under
from accelci.host.devices import Host, falls_back_to_cpu, local_devices
from accelci.host.leases import Lease, LeaseQueue


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--backend", metavar="NAME", help="The vendor stack.  [default: the local accelerator, else cpu]"
)
@emulate_option
@click.option(
    "-n",
    "--nproc",
    "count",
    type=click.IntRange(1, MAX_DEVICES),
    required=True,
    help="The number of devices to reserve.",
)
@click.option(
    "--lease-timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    default=DEFAULT_LEASE_TIMEOUT,
    show_default=True,
    help="How long to wait for devices that others hold.",
)
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def command(
    ctx: click.Context,
    backend: str | None,
    emulate: bool,
    count: int,
    lease_timeout: float,
    argv: tuple[str, ...],
) -> None:
    """Reserve devices, and run a command that sees only those. Exits with the command's code."""
    if backend or emulate:
        name = backend or os.environ.get("ACCELCI_BACKEND", "")
        chosen, listed = backends.choose(name, os.environ, emulate=emulate), None
    else:
        chosen, listed = local_devices(os.environ)
        for warning in unlisted.check(os.environ) if falls_back_to_cpu(chosen, os.environ) else ():
            _say(str(warning))
    host = Host(
        chosen,
        os.environ,
        max(count, usable_cores()),
        lambda fault: _say(fault.cause),
        listed,
        waits_for_memory=True,
    )
    lease_queue = LeaseQueue(os.environ, lease_timeout, lambda text: _say(f"waiting {text}"))
    if host.freeing and not host.is_ready_for(count):
        _say(f"waiting {host.describe_freeing()}")
    lease = host.wait_for_lease(lease_queue, count, f"exec {shlex.quote(argv[0])}")
    if not backends.is_emulated(chosen):
        ctx.exit(run_under(host, lease, argv, {}))
    _say(f"running on {count} emulated {chosen.stack.name} device{'s' * (count > 1)}, not on hardware")
    ctx.exit(_run_emulated(host, lease, argv))


def _run_emulated(host: Host, lease: Lease, argv: tuple[str, ...]) -> int:
    """Run the command, then name the gaps that it met, since it may have caught their errors."""
    from accelci.host.scratch import scratch_folder
    from accelci.worker.emulation import gaps

    if gaps.FILE_VARIABLE in os.environ:  # an outer accelci reports them
        return run_under(host, lease, argv, {})
    with scratch_folder() as scratch:
        code = run_under(host, lease, argv, {gaps.FILE_VARIABLE: str(scratch / "gaps")})
        if met := gaps.Reader(scratch / "gaps").take():
            _say(
                f"{gaps.describe(gap.feature for gap in met)}, so exit code {code} does not show whether "
                "the code works"
            )
    return code


def _say(text: str) -> None:
    click.echo(f"accelci: {text}", err=True)
