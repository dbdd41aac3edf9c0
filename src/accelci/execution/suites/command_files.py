"""Stand-ins for the GitHub runner's command files, such as $GITHUB_ENV, which a `setup` may write to."""

import os
from pathlib import Path

from accelci.backends.model import Environment

# What a step writes to these is for later steps, which `setup` must not be able to steer.
_UNREAD = ("GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")


class CommandFiles:
    """The files of one `setup`, in a private folder."""

    def __init__(self, folder: Path) -> None:
        self.paths = {name: folder / name for name in ("GITHUB_ENV", "GITHUB_PATH", *_UNREAD)}
        for path in self.paths.values():
            path.touch()

    def applied_to(self, env: Environment) -> dict[str, str]:
        """Return `env` as GitHub would give it to the next step. Raises ValueError for a bad line."""
        env = {**env, **parse_variables(self._read("GITHUB_ENV"))}
        if added := [line for line in self._read("GITHUB_PATH").splitlines() if line]:
            env["PATH"] = os.pathsep.join([*dict.fromkeys(reversed(added)), env.get("PATH", os.defpath)])
        return env

    def written_in_vain(self) -> list[str]:
        return [name for name in _UNREAD if self.paths[name].is_file() and self.paths[name].stat().st_size]

    def _read(self, name: str) -> str:
        path = self.paths[name]
        text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
        if "\0" in text:
            raise ValueError(f"${name} holds a NUL character, which no variable can")
        return text.removeprefix("\ufeff")


def parse_variables(text: str) -> dict[str, str]:
    """Read NAME=VALUE lines and NAME<<DELIMITER blocks. An error quotes no line, which may hold a secret."""
    variables = {}
    lines = enumerate(text.split("\n"), 1)
    for number, line in (each for each in lines if each[1]):
        name, equals, value = line.partition("=")
        if "<<" in name:
            name, _, delimiter = line.partition("<<")
            block = []
            for _, inner in lines:
                if inner == delimiter:
                    break
                block.append(inner)
            else:
                raise ValueError(f"the block on line {number} of $GITHUB_ENV never ends with its delimiter")
            value, is_whole = "\n".join(block), bool(delimiter)
        else:
            is_whole = bool(equals)
        if not name or not is_whole:
            raise ValueError(f"line {number} of $GITHUB_ENV is neither NAME=VALUE nor NAME<<DELIMITER")
        variables[name] = value
    return variables
