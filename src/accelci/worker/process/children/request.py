"""What a new Python process tells the fork server about itself."""

from __future__ import annotations

from typing import NamedTuple


class Request(NamedTuple):
    """The state of an interpreter that has started, and has not begun its program."""

    pid: int
    interpreter: list[object]  # see accelci_interpreter
    executable: str
    command: list[str]
    argv: list[str]
    path: list[str]  # sys.path, still without the program's own entry
    safe_path: bool
    env: dict[str, str]
    cwd: str
    fds: list[int]  # the numbers of the descriptors that come with the request
    umask: int
    is_unbuffered: bool
    ignored: list[int]  # signals
    blocked: list[int]
    group: int  # its process group; 0 if it leads that

    @property
    def target(self) -> str:
        """The script, the module after -m, or the code after -c."""
        return self.command[-len(self.argv)]

    @property
    def mode(self) -> str:
        """Return -c or -m, or an empty string for a script."""
        return self.argv[0] if self.argv[0] in ("-c", "-m") else ""

    @property
    def options(self) -> list[str]:
        """Return the interpreter's own options."""
        return self.command[1 : -len(self.argv) - bool(self.mode)]

    @property
    def is_understood(self) -> bool:
        """Whether the command line can be parsed.

        A program on standard input cannot, nor a joined form such as `-mtool` or `-uc`.
        """
        before = self.command[: -len(self.argv)]
        if self.mode:
            return before[-1:] == [self.mode]
        return bool(before) and self.target == self.argv[0] != "-" and "-x" not in before
