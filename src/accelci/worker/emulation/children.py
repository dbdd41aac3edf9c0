"""Keeps the emulator on for children that get an environment of their own. Imports no torch."""

from __future__ import annotations

import functools
import inspect
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from accelci.worker.emulation import BACKEND_VARIABLE, COUNT_VARIABLE, extension_folder, gaps

_VARIABLES = (BACKEND_VARIABLE, COUNT_VARIABLE, gaps.FILE_VARIABLE)
_ASSIGNMENT = re.compile(r"(?<![^\s;&|(])PYTHONPATH=")


def in_shell(command: str, backend: str) -> str:
    """Put the emulator first in each PYTHONPATH that a shell command assigns."""
    return _ASSIGNMENT.sub(lambda found: f"{found[0]}{shlex.quote(extension_folder(backend))}:", command)


def _missing(env: Mapping[Any, Any], backend: str) -> dict[str, str]:
    """Return the variables that `env` needs to load the emulator and report its gaps."""
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    needed = {name: value for name in _VARIABLES if name not in given and (value := gaps.variable(name))}
    folder, path = extension_folder(backend), given.get("PYTHONPATH", "")
    if given.get(BACKEND_VARIABLE, backend) == backend and folder not in path.split(os.pathsep):
        needed["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, path)))
    return needed


def _environment(env: Mapping[Any, Any] | None, backend: str) -> Any:
    whole = os.environ if env is None else env
    missing = _missing(whole, backend)
    return {**{os.fsdecode(name): value for name, value in whole.items()}, **missing} if missing else env


def _command(command: Any, is_shell: bool, backend: str) -> Any:
    if not isinstance(command, (list, tuple)):
        return in_shell(command, backend) if is_shell and isinstance(command, str) else command
    program = PurePath(os.fsdecode(command[0])).name if command else ""
    if is_shell or program in ("sh", "bash", "dash", "zsh"):
        return [in_shell(word, backend) if isinstance(word, str) else word for word in command]
    if program == "env":
        ours = f"PYTHONPATH={extension_folder(backend)}:"
        return [
            ours + word.partition("=")[2] if str(word).startswith("PYTHONPATH=") else word for word in command
        ]
    return command


def _popen(original: Any, backend: str, *values: Any, **keywords: Any) -> Any:
    call = inspect.signature(original).bind(*values, **keywords)
    given = call.arguments
    given.update(
        env=_environment(given["env"], backend), args=_command(given["args"], given["shell"], backend)
    )
    return original(*call.args, **call.kwargs)


def _execute(original: Any, backend: str, path: Any, argv: Any, env: Any, **keywords: Any) -> Any:
    return original(path, _command(argv, False, backend), _environment(env, backend), **keywords)


def _system(original: Any, backend: str, command: Any) -> Any:
    missing = _missing(os.environ, backend).items()
    exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in missing)
    return original(exports + in_shell(os.fsdecode(command), backend))


def _unsetenv(original: Any, backend: str, key: Any) -> None:
    name = os.fsdecode(key)
    if name in _VARIABLES:
        gaps.removed[name] = gaps.variable(name)
    original(key)


def _wrap(owner: Any, name: str, replacement: Callable[..., Any], backend: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*values: Any, **keywords: Any) -> Any:
        return replacement(original, backend, *values, **keywords)

    if owner is os:  # pickle finds a function by this
        wrapper.__module__ = "os"
    setattr(owner, name, wrapper)


@functools.cache  # a process needs it once
def install(backend: str) -> None:
    _wrap(subprocess.Popen, "_execute_child", _popen, backend)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        _wrap(os, name, _execute, backend)
    _wrap(os, "system", _system, backend)
    _wrap(os, "unsetenv", _unsetenv, backend)
