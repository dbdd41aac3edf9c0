"""Digests that show whether a result was made with the same suite definitions."""

import hashlib

import msgspec

from accelci.config.model import Config, Suite


def suite_digests(config: Config) -> dict[str, str]:
    """Return a digest for each suite. Keys with their default are left out, so a new key changes none."""
    defaults = msgspec.to_builtins(Suite())

    def digest(suite: Suite) -> str:
        given = {key: value for key, value in msgspec.to_builtins(suite).items() if value != defaults[key]}
        return hashlib.sha256(msgspec.json.encode(given, order="sorted")).hexdigest()[:16]

    return {name: digest(suite) for name, suite in config.suites.items()}
