"""The references of the actions that the templates use, which Dependabot may bump."""

import re
from collections.abc import Iterator

# A step from the config starts with its id, so this matches only the templates' own.
_PIN = re.compile(
    r"^(?P<lead> {6}- (?:id: accelci(?:-start|-finish)?\n {8})?uses: (?P<action>[^@\s]+)@)"
    r"(?P<pin>(?P<ref>\S+)(?: +# v?(?P<version>[0-9]+(?:\.[0-9]+)*)\b)?.*)$",
    re.MULTILINE,
)
# What Dependabot and the templates write after a reference. Any other comment is a hand edit.
_VERSION_COMMENT = re.compile(r"^( {6}[- ] uses: \S+) +# v?[0-9][\w.+-]*(?= +#|$)", re.MULTILINE)
_UNPINNED_COMMENT = " # zizmor: ignore[unpinned-uses]"


def without_pins(text: str) -> str:
    """Blank the templates' references, and drop the version comments of all actions."""

    def blank(found: re.Match[str]) -> str:
        return found["lead"] + found["pin"].removeprefix(found["ref"]).removesuffix(_UNPINNED_COMMENT)

    return _PIN.sub(blank, _VERSION_COMMENT.sub(r"\1", text))


def with_newer_pins(text: str, present: str) -> str:
    """Keep those references of the `present` workflow whose comment names a later version."""
    newest = {found["action"]: found for found in sorted(_PIN.finditer(present), key=_version)}

    def choose(ours: re.Match[str]) -> str:
        theirs = newest.get(ours["action"], ours)
        # The reference to accelci has no version of ours, and keeps its comment if it stays.
        keep = _version(theirs) > _version(ours) and (ours["version"] or theirs["ref"] == ours["ref"])
        return ours["lead"] + (theirs if keep else ours)["pin"]

    return _PIN.sub(choose, text)


def replaced_pins(present: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield each reference of the `present` workflow that `text` lacks, with the one in its place."""
    new = {found["action"]: found["ref"] for found in _PIN.finditer(text)}
    for found in _PIN.finditer(present):
        if new.get(action := found["action"], found["ref"]) != found["ref"]:
            yield f"{action}@{found['ref']}", f"{action}@{new[action]}"


def _version(pin: re.Match[str]) -> list[int]:
    return [int(part) for part in (pin["version"] or "").split(".") if part]
