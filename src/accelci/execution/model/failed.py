"""Chooses the job and the tests for `--failed`. Pure."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from accelci.config.model import Config
from accelci.execution.model.axes import usable_axes
from accelci.execution.model.choices import Choices
from accelci.results import Origin, Rerun


class FailedJob(NamedTuple):
    """What `--failed` adds to the command line."""

    target: str | None
    emulate: bool
    choices: Choices
    needs_setup: bool
    others: list[Rerun]  # the failures of other jobs, which a later `--failed` runs


def choose_failed_job(
    config: Config, failures: Sequence[Rerun], target: str | None, emulate: bool, choices: Choices
) -> FailedJob:
    """Take the failures of one job: the one that is most like `--target` and `--axis`, else the first."""

    def likeness(origin: Origin) -> tuple[bool, bool]:
        return origin.target.lower() == (target or "").lower(), choices.axes.items() <= origin.axes.items()

    origin = max((failure.origin for failure in failures), key=likeness)
    own = [failure for failure in failures if failure.origin.job == origin.job]
    others = [failure for failure in failures if failure.origin.job != origin.job]
    is_same_target = target in (None, origin.target)
    axes = origin.axes if is_same_target else usable_axes(config, target or "", origin.axes)
    needs_setup = (origin.needs_setup and not emulate) or any(failure.in_setup for failure in own)
    return FailedJob(
        target=target or (None if origin.is_local else origin.target),
        emulate=emulate or (origin.emulated and is_same_target),
        choices=dataclasses.replace(choices, reruns=own, axes=axes | choices.axes),
        needs_setup=needs_setup and is_same_target,
        others=others,
    )


def moved_to(origin: Origin, failures: Sequence[Rerun]) -> list[Rerun]:
    """Attribute failures to the job that now runs them again, so that a pass there clears them."""
    return [each if each.origin.job == origin.job else replace(each, origin=origin) for each in failures]
