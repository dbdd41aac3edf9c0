"""Finds out which self-hosted runners are online. That needs another token than GITHUB_TOKEN."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from accelci.github.errors import ApiError
from accelci.github.payloads import Label

if TYPE_CHECKING:
    from accelci.github.client import Client

# A one-job runner is unregistered between jobs, and its successor is offline until it has connected.
_RECHECK_PAUSES = (2, 3, 5, 5, 5, 5, 5)
# A host that waits for longer, for devices or an image, registers a standby: a runner that never connects.
# The API gives no runner's age, so its name says when it expires.
STANDBY_SECONDS = 600
_STANDBY = re.compile(r"-standby-until-([0-9]{10})-")


def standby_mark(now: float) -> str:
    """Return the part of a runner's name that makes it a standby."""
    return f"standby-until-{int(now) + STANDBY_SECONDS}"


class Runner(Struct):
    """A registered self-hosted runner."""

    status: str
    labels: list[Label]
    name: str = ""

    def is_up(self) -> bool:
        """Whether it is connected, idle or busy, or is a standby that has not expired."""
        standby = _STANDBY.search(self.name)
        # The upper bound keeps a host with a wrong clock from counting as up for ever.
        unexpired = standby and 0 < int(standby[1]) - time.time() < 2 * STANDBY_SECONDS
        return self.status == "online" or bool(unexpired)

    def serves(self, labels: Iterable[str]) -> bool:
        return {label.lower() for label in labels} <= {label.name.lower() for label in self.labels}


class Fleet(Struct):
    """The runners that a token can see."""

    runners: list[Runner]
    whole: bool  # otherwise the organisation may have runners that the token cannot see

    def offline(self, labels: list[str]) -> bool:
        fitting = [runner for runner in self.runners if runner.serves(labels)]
        return not any(runner.is_up() for runner in fitting) and (self.whole or bool(fitting))


def offline_targets(client: "Client", in_organisation: bool, labels: Mapping[str, list[str]]) -> list[str]:
    """Name the targets for which no runner comes up in 30 seconds of polling. `labels` is by target."""
    offline = list(labels)
    for pause in (*_RECHECK_PAUSES, 0):
        fleet = read_fleet(client, in_organisation)
        offline = [name for name in offline if fleet.offline(labels[name])]
        if not (offline and pause and client.pause(pause)):
            break
    return offline


def read_fleet(client: "Client", in_organisation: bool) -> Fleet:
    paths = ["actions/runners"]
    if in_organisation:
        paths.append(f"/orgs/{client.repository.partition('/')[0]}/actions/runners")
    runners: list[Runner] = []
    refusals = []
    for path in paths:
        try:
            runners += client.items(path, Runner, "runners")
        except ApiError as error:
            refusals.append(error)
    if len(refusals) == len(paths):
        raise refusals[0]
    return Fleet(runners, whole=not refusals)
