"""Implements `--since`: finds the lines that were added since a commit."""

import re
from pathlib import Path

from accelci.errors import InfrastructureError, UsageError
from accelci.github.git import git, merge_base
from accelci.lint.model import Finding

_HUNK = re.compile(r"^@@ -\S+ \+([0-9]+)(?:,([0-9]+))? @@", re.MULTILINE)
# Whatever the user's git config says, the diff is of the stored text and has no context.
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--find-renames")
_LINES_ONLY = ("--text", "--unified=0", "--inter-hunk-context=0", "--ignore-cr-at-eol")


class Changes:
    """The files and lines that differ from the merge base with `ref`."""

    def __init__(self, ref: str, near: Path) -> None:
        directory = near if near.is_dir() else near.parent
        top = git("-C", str(directory), "rev-parse", "--show-toplevel")
        if top is None:
            raise UsageError(f"{directory.absolute()} is not in a git repository.", "Leave out --since.")
        self._top = Path(top.removesuffix("\n"))
        self._base = merge_base(ref, self._top)
        # Each changed file's names, the old one first. A new file has none.
        self._names: dict[Path, list[str]] = {}
        fields = iter(self._git("diff", *_PLAIN, "--name-status", "-z", self._base, "--").split("\0")[:-1])
        for status in fields:
            names = [next(fields) for _ in range(2 if status[0] in "RC" else 1)]
            if status != "R100":
                self._names[self._top / names[-1]] = [] if status == "A" else names
        for name in self._git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]:
            self._names[self._top / name] = []

    def touch(self, path: str) -> bool:
        return Path(path).resolve() in self._names

    def added(self, path: str, findings: list[Finding]) -> list[Finding]:
        """Return those findings of a changed file that involve an added line."""
        names = self._names[Path(path).resolve()]
        if not names or not findings:
            return findings
        hunks = _HUNK.findall(self._git("diff", *_PLAIN, *_LINES_ONLY, self._base, "--", *names))
        lines = {int(start) + n for start, count in hunks for n in range(int(count or 1))}
        return [finding for finding in findings if not finding.lines or finding.lines & lines]

    def _git(self, *arguments: str) -> str:
        output = git("-C", str(self._top), "--literal-pathspecs", *arguments)
        if output is None:
            raise InfrastructureError(f"`git {arguments[0]}` failed in {self._top}.", "Check the repository.")
        return output
