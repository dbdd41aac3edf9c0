"""Installing and removing the service, as lists of changes that can be shown before they are made."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from accelci.errors import AccelciError, InfrastructureError, UsageError, suggest
from accelci.runner.settings import (
    DRAIN_SECONDS,
    STATE_ROOT,
    Settings,
    default_state_dir,
    host_variables,
    read_settings,
)

if TYPE_CHECKING:
    from accelci.runner.setup import Setup

ROOT = Path("/")
_UNIT = """\
[Unit]
Description=accelci runners for {name}
Wants=network-online.target
After=network-online.target docker.service

[Service]
ExecStart={command} runner serve --settings {settings}
Restart=always
RestartSec=30
# The service drains its own jobs. Its helpers keep devices leased until each job is gone, then exit.
KillMode=process
TimeoutStopSec={stop_seconds}
# Jobs inherit this limit, and drivers pin memory.
LimitMEMLOCK=infinity
# No PrivateTmp: the host's device leases are in /tmp.

[Install]
WantedBy=multi-user.target
"""


class Change(NamedTuple):
    """One step of installing or removing a service, which can be shown before it is made."""

    summary: str
    make: Callable[[], object]
    content: str = ""


def unit_text(name: str, command: list[str], settings: Path) -> str:
    def word(text: str) -> str:
        return (
            text
            if re.fullmatch(r"[\w/.-]+", text)
            else json.dumps(text, ensure_ascii=False).replace("%", "%%")
        )

    return _UNIT.format(
        name=name,
        command=" ".join(map(word, command)),
        settings=word(str(settings)),
        stop_seconds=DRAIN_SECONDS + 120,
    )


def installed() -> list[str]:
    return sorted(path.name for path in ROOT.glob("etc/accelci/*"))


def state_dirs() -> dict[str, Path]:
    """Return the folders of the installed services, and of those that this user has started by hand."""
    by_hand = {path.name: path for path in sorted(default_state_dir("").glob("*"))}
    if os.geteuid() != 0:  # only root can read the settings
        return by_hand | {name: ROOT / STATE_ROOT / name for name in installed()}
    return by_hand | {name: Path(Installation(name).settings().state_dir) for name in installed()}


def require_systemd() -> None:
    if not (ROOT / "run/systemd/system").is_dir():
        raise InfrastructureError(
            "systemd is not running on this host.", "Start `accelci runner serve` from your own supervisor."
        )


class Installation:
    """One named service's systemd unit and files. Lists the changes that install or remove them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unit = f"accelci-{name}.service"
        self._unit_file = ROOT / "etc/systemd/system" / self._unit
        self._folder = ROOT / "etc/accelci" / name
        self._settings_file = self._folder / "settings.yml"

    def settings(self) -> Settings:
        if self._name not in installed():
            fix = suggest(self._name, installed()) if installed() else "See `accelci runner install --help`."
            raise UsageError(f"No runner service '{self._name}' is installed.", fix)
        return read_settings(self._settings_file)

    def install(self, setup: "Setup") -> list[Change]:
        """List the changes that install the service.

        First check all that can be checked without making a change.
        """
        from accelci.runner import program  # `status` starts sooner without requests
        from accelci.runner.setup import check_github

        settings, sandboxes = setup.settings, setup.sandboxes()
        if self._name in installed() and (other := self.settings().url) != settings.url:
            raise UsageError(f"'{self._name}' serves {other}.", "Uninstall it, or choose another --name.")
        credential = self._folder / "credential"
        saved = replace(
            settings, credential=str(credential), host_env=host_variables(setup.backend, setup.env)
        )
        for copy in (settings.credential, saved.credential):
            sandboxes.check(copy)
        check_github(setup.api, settings.group)
        download = program.offered(setup.api)
        state = setup.state
        unit = unit_text(self._name, [sys.executable, "-m", "accelci"], self._settings_file)
        trial = (
            f"pull {settings.image} if it is missing, and try it"
            if settings.image
            else f"try {settings.user}"
        )
        return [
            Change(f"create {state.directory}", lambda: state.directory.mkdir(parents=True, exist_ok=True)),
            Change(trial, lambda: sandboxes.prepare(setup.say)),
            Change(
                f"unpack {download.filename} in {state.programs}",
                lambda: program.fetch(download, state.programs, setup.say),
            ),
            _write(credential, setup.api.secret, 0o600)._replace(content=""),
            _write(self._settings_file, saved.as_yaml().decode(), 0o600),
            _write(self._unit_file, unit, 0o644),
            _systemctl("daemon-reload"),
            _systemctl("enable", self._unit),
            _systemctl("restart", self._unit),
        ]

    def uninstall(self, make_setup: Callable[[Settings], "Setup"]) -> list[Change]:
        setup = make_setup(self.settings())

        def tidy(step: Callable[[], object]) -> None:
            try:
                step()
            except AccelciError as error:  # a revoked token is a common reason to uninstall
                setup.say(f"skipped: {error.cause}")

        state = setup.state
        return [
            _systemctl("disable", "--now", self._unit),
            Change("remove what its jobs left", lambda: tidy(lambda: setup.sandboxes().sweep())),
            Change(
                f"remove its registrations from {setup.settings.url}",
                lambda: tidy(setup.remove_registrations),
            ),
            Change(f"remove {self._unit_file}", lambda: self._unit_file.unlink(missing_ok=True)),
            _systemctl("daemon-reload"),
            Change(f"remove {state.directory}", state.remove),
            Change(f"remove {self._folder}", lambda: shutil.rmtree(self._folder)),
        ]


def _write(path: Path, text: str, mode: int) -> Change:
    def make() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        path.chmod(mode)
        path.write_text(text)

    return Change(f"write {path} (mode {mode:o})", make, text)


def _systemctl(*arguments: str) -> Change:
    command = ["systemctl", *arguments]

    def make() -> None:
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise InfrastructureError(f"`{shlex.join(command)}` failed.", "See `journalctl -xe`.")

    return Change(f"run {shlex.join(command)}", make)
