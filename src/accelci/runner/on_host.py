"""Jobs on the host itself, as a user of their own."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from accelci.backends.model import Backend, Environment
from accelci.errors import InfrastructureError, UsageError
from accelci.host.environment import changed
from accelci.host.leases import PARENT_VARIABLE, Lease
from accelci.runner.sandbox import LAUNCH, RUNNER_VARIABLES, Sandbox
from accelci.runner.settings import Settings, host_variables
from accelci.runner.state import StateDirectory

# When the first process of a PID namespace ends, the kernel ends all the others.
_OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
_END_SECONDS = 30


class HostUser:
    """Makes sandboxes on the host: a folder and a PID namespace, under an unprivileged user."""

    def __init__(self, settings: Settings, state: StateDirectory, backend: Backend, env: Environment) -> None:
        self._settings, self._state, self._backend, self._env = settings, state, backend, env
        try:
            self._user = pwd.getpwnam(settings.user)
        except KeyError:
            raise UsageError(
                f"This host has no user '{settings.user}'.",
                f"Add one (`sudo useradd --system {settings.user}`), in the device files' groups.",
            ) from None
        ids = [f"--reuid={self._user.pw_uid}", f"--regid={self._user.pw_gid}"]
        self._as_user = [*_OWN_PROCESSES, "setpriv", *ids, "--init-groups", "--pdeathsig=keep"]

    def check(self, credential: str) -> None:
        if os.geteuid() != 0:
            raise UsageError("Only root can start jobs as another user.", "Use sudo, or --image.")
        if self._user.pw_uid == 0 or self._may("-r", credential):
            raise UsageError(
                f"Jobs that run as {self._user.pw_name} could read {credential}.",
                "Name a user other than root, and let only root read the file (chmod 600).",
            )

    def provide(self, say: Callable[[str], None]) -> None:
        self._state.jobs.mkdir(exist_ok=True)
        self._state.jobs.chmod(0o755)

    def prepare(self, say: Callable[[str], None]) -> None:
        self.provide(say)
        # GitHub's runner refuses to start unless it can list every folder above its own.
        folders = (self._state.jobs, *self._state.jobs.parents)
        if not all(self._may(test, str(folder)) for folder in folders for test in ("-x", "-r")):
            raise UsageError(
                f"Cannot start a job as {self._user.pw_name} in {self._state.jobs}.",
                "Let every user list and enter the folders above it, or choose another --state-dir.",
            )

    def start(self, name: str, program: Path, lease: Lease) -> Sandbox:
        folder = self._state.jobs / name
        folder.mkdir(0o700)
        os.chown(folder, self._user.pw_uid, self._user.pw_gid)
        env = RUNNER_VARIABLES | host_variables(self._backend, self._env) | self._settings.env
        ours = {
            **self._backend.mask(lease.devices, env),
            "ACCELCI_BACKEND": self._settings.backend,
            PARENT_VARIABLE: lease.for_children,
            "HOME": str(folder),
            "USER": self._user.pw_name,
        }
        process = subprocess.Popen(
            [*self._as_user, *LAUNCH, str(program), str(folder / "runner")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=changed(env, ours),
            cwd=folder,
            start_new_session=True,
            umask=0o022,  # ours is 0 while another thread takes a lease
        )
        assert process.stdin and process.stdout
        with process.stdout as output:
            return Sandbox(process.stdin, output.fileno(), lease, lambda: _destroy(process, folder))

    def sweep(self) -> None:
        for folder in self._state.jobs.glob("*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _may(self, test: str, path: str) -> bool:
        return subprocess.run([*self._as_user, "test", test, path], stdin=subprocess.DEVNULL).returncode == 0


def _destroy(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    try:
        process.wait(_END_SECONDS)
    except subprocess.TimeoutExpired as error:
        process.kill()
        raise InfrastructureError(
            "A job's processes do not end.", "They may be stuck in the driver: reset its devices."
        ) from error
    shutil.rmtree(folder, ignore_errors=True)
