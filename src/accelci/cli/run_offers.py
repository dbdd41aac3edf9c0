"""Rewrites the command line of `accelci run` for a host that lacks the target's devices."""

from collections.abc import Iterator, Sequence

import click

from accelci import backends
from accelci.cli.messages import say
from accelci.cli.run_line import OWN_WORDS, PYTEST_WORDS
from accelci.config.model import Config
from accelci.execution.model.axes import usable_axes
from accelci.execution.model.request import Request
from accelci.github import commands
from accelci.report.reproduce import axis_options, command_line
from accelci.results import JobResult, Verdict
from accelci.worker import emulation


def offer_other_devices(config: Config, request: Request, result: JobResult) -> None:
    """If the run lacked devices, print the commands that run its tests on emulated ones, and on the CPU."""
    lacks_devices = result.verdict() is Verdict.INFRASTRUCTURE and len(result.devices) < request.promised
    if lacks_devices and not backends.is_virtual(request.backend) and not commands.in_actions():
        for offer in _offers(click.get_current_context(), config, request):
            say(offer)


def _without(options: Sequence[str], words: Sequence[str]) -> Iterator[str]:
    """Leave out these options with their values."""
    rest = iter(words)
    for word in rest:
        if word in options:
            next(rest)
        elif word.partition("=")[0] not in options:
            yield word


def _offers(ctx: click.Context, config: Config, request: Request) -> Iterator[str]:
    backend, job = request.backend.stack.name, request.job
    kept = [
        word for word in _without(("--target", "--axis", "--job"), ctx.meta[OWN_WORDS]) if word != "--setup"
    ]
    kept += ["--", *ctx.meta[PYTEST_WORDS]] if ctx.meta[PYTEST_WORDS] else []

    def line(target: str, axes: dict[str, str], *more: str) -> str:
        return command_line(["run", "--target", target, *more, *axis_options(axes), *kept])

    if backend in emulation.BACKENDS:
        yield f"To run this on emulated {backend} devices: {line(job.target, job.axes, '--emulate')}"
    cpu = next((name for name, target in config.targets.items() if target.backend == "cpu"), "cpu")
    if any(not run.config.why_not(cpu, "cpu", request.limit, 0) for run in request.suites):
        yield f"To run this on the CPU: {line(cpu, usable_axes(config, cpu, job.axes))}"
