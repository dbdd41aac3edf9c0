"""Which self-hosted runners are online. GITHUB_TOKEN may not ask; another token may."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from accelci.github.errors import ApiError
from accelci.github.payloads import Label

if TYPE_CHECKING:
    from accelci.github.client import Client


class Runner(Struct):
    """A registered self-hosted runner."""

    status: str
    labels: list[Label]

    def serves(self, labels: Iterable[str]) -> bool:
        return {label.lower() for label in labels} <= {label.name.lower() for label in self.labels}


class Fleet(Struct):
    """The runners that a token can see."""

    runners: list[Runner]
    whole: bool  # otherwise the organisation may have runners that the token cannot see

    def offline(self, labels: list[str]) -> bool:
        fitting = [runner for runner in self.runners if runner.serves(labels)]
        return all(runner.status != "online" for runner in fitting) and (self.whole or bool(fitting))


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
