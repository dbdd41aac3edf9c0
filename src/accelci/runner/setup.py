"""Checks a service's settings, and builds the service's parts from them."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from accelci import backends
from accelci.backends.model import Environment
from accelci.errors import UsageError
from accelci.runner import policy, program
from accelci.runner.api import Api, read_credential
from accelci.runner.sandbox import Sandboxes
from accelci.runner.scope import Scope
from accelci.runner.settings import Settings
from accelci.runner.state import StateDirectory


def check_github(api: Api, group: str) -> int:
    """The id of the group to join, if the credential works and forks need approval."""
    api.check_permission()
    return policy.safe_group_id(api, group)


class Setup:
    """Checks the settings, and builds and holds the parts that a service needs."""

    def __init__(self, settings: Settings, env: Environment, say: Callable[[str], None]) -> None:
        if bool(settings.image) == bool(settings.user):
            raise UsageError(
                "Jobs need either an image or a user to run as.",
                "Give --image with the vendor's PyTorch image, or --user to run them on the host itself.",
            )
        if settings.user and settings.mounts:
            raise UsageError("Mounts need a container.", "Drop --mount, or use --image.")
        self.settings, self.say = settings, say
        self.env = {**env, **settings.host_env}
        self.backend = backends.load(settings.backend)
        self.state = StateDirectory(Path(settings.state_dir))

    @cached_property
    def api(self) -> Api:
        settings = self.settings
        return Api(Scope.parse(settings.url), read_credential(settings.credential), settings.app_id)

    def sandboxes(self) -> Sandboxes:
        if self.settings.image:
            from accelci.runner.in_container import Containers

            return Containers(self.settings, self.state, self.backend, self.env)
        from accelci.runner.on_host import HostUser

        return HostUser(self.settings, self.state, self.backend, self.env)

    def current_program(self) -> Path:
        return program.fetch(program.offered(self.api), self.state.programs, self.say)

    def remove_registrations(self) -> None:
        """Remove every runner that this service has registered. Call once it has stopped."""
        self.api.remove_all([r for r in self.api.registrations() if self.state.owns(r.name)])
