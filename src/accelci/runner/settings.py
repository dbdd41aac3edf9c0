"""What a host's owner has chosen. `install` saves it, and the service reads it back."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from accelci.backends.model import Backend, Environment
from accelci.config.document import Document
from accelci.config.model import Count, VariableName
from accelci.errors import UsageError

STATE_ROOT = "var/lib/accelci"
CHECK_SECONDS = 30.0
DRAIN_SECONDS = 6 * 3600  # a job's default limit
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_HOST_VARIABLES = (
    *("PATH", "LD_LIBRARY_PATH", "LANG", "ACCELCI_LOCK_DIR", "ACCELCI_TOOL_TIMEOUT", "DOCKER_HOST"),
    *("CUDA_DEVICE_ORDER", "ZE_FLAT_DEVICE_HIERARCHY", "REQUESTS_CA_BUNDLE"),
)


class Settings(Struct, kw_only=True, omit_defaults=True, rename="kebab", forbid_unknown_fields=True):
    """A runner service's options, as settings.yml stores them."""

    url: str
    credential: str  # the file that holds a token, or with `app_id` the App's private key
    app_id: str = ""
    group: str = ""
    backend: str
    slots: Count
    devices: Count  # in each slot
    labels: list[str] = []
    image: str = ""
    user: str = ""  # instead of an image: jobs run on the host, as this user
    mounts: list[str] = []
    env: dict[VariableName, str] = {}
    state_dir: str
    check_seconds: Annotated[float, Meta(gt=0, le=3600)] = CHECK_SECONDS
    # systemd starts the service without the shell in which the vendor's tool was found.
    host_env: dict[VariableName, str] = {}

    def as_yaml(self) -> bytes:
        return msgspec.yaml.encode(self)


def read_settings(path: Path) -> Settings:
    try:
        return Document(path, path.read_bytes()).read(Settings)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.",
            "`accelci runner install` writes it, and only root can read it.",
        ) from error


def default_state_dir(name: str) -> Path:
    if os.geteuid() == 0:
        return Path("/", STATE_ROOT, name)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "accelci", name)


def proxies(env: Environment) -> dict[str, str]:
    return {name: env[name] for name in _PROXY_VARIABLES if name in env}


def host_variables(backend: Backend, env: Environment) -> dict[str, str]:
    """The part of `env` that says how to reach this host's devices and network. It holds no token."""
    names = (*_HOST_VARIABLES, *backend.stack.mask_variables)
    return {name: env[name] for name in names if name in env} | proxies(env)
