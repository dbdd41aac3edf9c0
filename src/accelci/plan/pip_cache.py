"""Decides which jobs cache pip's downloads, and under which key. Pure."""

import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Struct

from accelci.config.model import Config
from accelci.plan.model import Job
from accelci.plan.select import is_hosted

# The files that say what pip installs, as git's pathspecs.
DEPENDENCY_FILES = (
    "*requirements*.txt",
    "*constraints*.txt",
    "*pyproject.toml",
    "*setup.py",
    "*setup.cfg",
    "*pylock*.toml",
)


class CacheFacts(NamedTuple):
    """What the keys depend on, besides the config."""

    dependencies: str  # text that changes with any of DEPENDENCY_FILES
    month: str
    may_save: bool


class PipCache(Struct):
    """The inputs of actions/cache for one job."""

    key: str
    prefix: str  # of the keys that are worth restoring when `key` is new
    save: bool


def pip_cache(config: Config, job: Job, facts: CacheFacts) -> PipCache | None:
    """Return a job's cache settings, or None if it caches nothing.

    Only hosted jobs do: other hosts keep pip's cache on their own disks, and a container has its own.
    """
    target = config.targets[job.target]
    setup = config.setup if target.setup is None else target.setup
    setups = [setup, *(suite.setup for suite in config.suites.values())]
    if not (config.pip_cache and is_hosted(target) and any(setups)) or target.image or "image" in job.axes:
        return None
    # pip never drops a download, so the key changes each month. That also picks up new releases.
    envs = [config.env, target.env, *(suite.env for suite in config.suites.values() if suite.setup)]
    prefix = f"accelci-pip-{_digest(target.runs_on, job.axes, setups, envs)}-{facts.month}-"
    return PipCache(prefix + _digest(facts.dependencies), prefix, facts.may_save)


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:12]
