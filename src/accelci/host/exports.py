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
_OF_THE_STEP = re.compile(r"(ACTIONS|INPUT)_.*|_|SHLVL|(OLD)?PWD|PATH")
# The runner sets most of these, but people also give such names to their tokens.
_LIKE_THE_RUNNERS = ("GITHUB_", "RUNNER_")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CREDENTIAL_WORDS = re.compile(
    r"\b(\w*(TOKEN|SECRETS?|PASSWD|PASSPHRASE)|(SSH)?PASS|PWD|CREDENTIALS?|CREDS|AUTH(ORIZATION)?|PAT|JWT"
    r"|(API|ACCESS|SECRET|PRIVATE)?KEY|CONNECTION STRING)\b|PASSWORD"
)
# An address with a password or a token, a token of GitHub's, a JSON Web Token and a private key.
_CREDENTIAL_VALUE = re.compile(
    r"://([^/\s:@]*:[^/\s@]+|[\w-]{20,}:?)@"
    r"|\b(gh[pousr]|github_pat)_\w{20}|\beyJ[\w-]+\.eyJ|PRIVATE KEY-----"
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
            if name not in allowed and _is_credential(name, value)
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
            f"The record of the job's initial environment cannot be read: {error}.",
            "Check that no step empties RUNNER_TEMP.",
        ) from error
    variables = {
        name: value
        for name, value in env.items()
        if record.digests.get(_digest(name)) != _digest(value) and not _is_of_the_step(name, value)
    }
    return Exports(variables, [folder for folder in _folders(env) if folder not in record.path])


def _is_credential(name: str, value: str) -> bool:
    words = " ".join(_WORD.findall(name)).upper()
    return bool(_CREDENTIAL_WORDS.search(words) or _CREDENTIAL_VALUE.search(value))


def _is_of_the_step(name: str, value: str) -> bool:
    if name.startswith(_LIKE_THE_RUNNERS):
        return not _is_credential(name, value)
    return bool(_OF_THE_STEP.fullmatch(name))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _folders(env: Environment) -> list[str]:
    return list(filter(None, env.get("PATH", "").split(os.pathsep)))
