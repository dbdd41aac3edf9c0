"""Finds the variables that a job's own steps have exported, by comparing with a record from before them."""

import hashlib
import os
import re
from collections.abc import Container
from pathlib import Path

import msgspec
from msgspec import Struct

from accelci.backends.model import Environment
from accelci.errors import UsageError
from accelci.files import write_atomically

_RECORD_VARIABLE = "INPUT_STARTED"  # the action's `started` input
# The runner and the shell set these anew for each step.
_OF_THE_STEP = re.compile(r"(GITHUB|RUNNER|ACTIONS|INPUT)_.*|_|SHLVL|(OLD)?PWD|PATH")
_CREDENTIAL_NAME = re.compile(
    r"(^|_)(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)?|CREDENTIALS?|CREDS|AUTH|PAT|JWT|(API)?KEY|CONNECTION_STRING)(_|$)"
    r"|PASSWORD",
    re.IGNORECASE,
)
# An address with a password, a token of GitHub's, a JSON Web Token and a private key.
_CREDENTIAL_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|\b(gh[pousr]|github_pat)_\w{20}|\beyJ[\w-]+\.eyJ|PRIVATE KEY-----"
)


class _Record(Struct):
    """The environment before the steps. It holds digests, since some values are the runner's credentials."""

    digests: dict[str, str]
    path: list[str]


class Exports(Struct, frozen=True):
    """What the steps have added to the environment, or changed in it."""

    variables: dict[str, str] = {}
    path: list[str] = []  # the folders that they put on PATH

    def credentials(self, allowed: Container[str] = ()) -> dict[str, str]:
        """Return the variables that look like credentials, by name or by value, except those allowed."""
        return {
            name: value
            for name, value in self.variables.items()
            if name not in allowed and (_CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(value))
        }


def record_environment(env: Environment, file: Path) -> None:
    record = _Record({_digest(name): _digest(value) for name, value in env.items()}, _folders(env))
    write_atomically(file, msgspec.json.encode(record))


def exported(env: Environment) -> Exports:
    """Compare `env` with the record that it names. If it names none, nothing counts as exported."""
    if not (file := env.get(_RECORD_VARIABLE)):
        return Exports()
    try:
        record = msgspec.json.decode(Path(file).read_bytes(), type=_Record)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(
            f"The record of the job's first environment cannot be read: {error}.",
            "Check that no step empties RUNNER_TEMP.",
        ) from error
    variables = {
        name: value
        for name, value in env.items()
        if record.digests.get(_digest(name)) != _digest(value) and not _OF_THE_STEP.fullmatch(name)
    }
    return Exports(variables, [folder for folder in _folders(env) if folder not in record.path])


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _folders(env: Environment) -> list[str]:
    return list(filter(None, env.get("PATH", "").split(os.pathsep)))
