"""Checks the keys that say where and when things run, and gives their names one spelling."""

import re
from collections.abc import Callable

from accelci import backends
from accelci.config.document import Document, Location
from accelci.config.model import TARGET_PREFIX, Config, Suite, Target, When
from accelci.errors import suggest

_CRON_FIELD = re.compile(r"[\w*/,-]+", re.ASCII)
_CRON_RANGES = {"minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 6)}


def resolve_targets(suite: Suite, config: Config, at: Location, document: Document) -> None:
    at = (*at, "targets")
    suite.targets = list(dict.fromkeys(_target(name, config, at, document) for name in suite.targets))
    for name in suite.targets:
        target = config.targets[name]
        if why := suite.why_not(name, target.backend, target.devices, 1):
            document.fail(at, f"'{name}' cannot run this suite, which {why}.", "Remove it, or `backends`.")


def resolve_known_failures(config: Config, is_backend: Callable[[str], bool], document: Document) -> None:
    """Make each key a backend, or TARGET_PREFIX and a target. A name that is both means the backend."""
    resolved = {}
    for written, entries in config.known_failures.items():
        at, key = ("known-failures", written), written.lower()
        if key.startswith(TARGET_PREFIX):
            key = TARGET_PREFIX + _target(written[len(TARGET_PREFIX) :].strip(), config, at, document)
        elif not is_backend(key):
            if key not in map(str.lower, config.targets):
                known = dict.fromkeys([*backends.names(), *config.targets])
                document.fail(at, f"unknown backend or target '{written}'.", suggest(written, known))
            key = TARGET_PREFIX + _target(written, config, at, document)
        if key in resolved:
            document.fail(at, "an earlier key has the same meaning.", "Put their entries under one.")
        resolved[key] = entries
    config.known_failures = resolved


def check_triggers(config: Config, document: Document) -> None:
    sections: dict[Location, Config | Target | Suite] = {(): config}
    sections |= {("targets", name): target for name, target in config.targets.items()}
    sections |= {("suites", name): suite for name, suite in config.suites.items()}
    for at, section in sections.items():
        for index, line in enumerate(section.schedule):
            section.schedule[index] = _cron_line(line, (*at, "schedule", index), document)
        if at and section.schedule and not _may_be_scheduled(config.when, section.when):
            fix = "Add `schedule` to `events`, here and at the top level."
            document.fail((*at, "schedule"), "`when.events` keeps it out of scheduled runs.", fix)
    for name, suite in config.suites.items():
        hosts = [t for n, t in config.targets.items() if not suite.why_not(n, t.backend, t.devices, 1)]
        if suite.schedule and hosts and not any(_may_be_scheduled(target.when) for target in hosts):
            cause = "`when.events` keeps every target of this suite out of scheduled runs."
            document.fail(("suites", name, "schedule"), cause, "Add `schedule` to a target's `events`.")
    if config.tags and all(pattern.startswith("!") for pattern in config.tags):
        document.fail(
            ("tags",), "these patterns only exclude tags.", 'Start with one that includes, as "v*".'
        )


def _cron_line(line: str, at: Location, document: Document) -> str:
    """Return it with single spaces. GitHub refuses a whole workflow for one bad line."""
    fields = line.split()
    if len(fields) != 5 or not all(map(_CRON_FIELD.fullmatch, fields)):
        document.fail(at, f"'{line}' is not a cron line.", 'Give five fields, such as "0 3 * * *".')
    for field, (unit, (least, most)) in zip(fields, _CRON_RANGES.items(), strict=True):
        if not all(least <= float(number) <= most for number in re.findall(r"(?<![\d/])\d+", field)):
            document.fail(at, f"'{field}' is no {unit} in '{line}'.", f"Write {least} to {most}.")
    return " ".join(fields)


def _may_be_scheduled(*whens: When | None) -> bool:
    return all(when.allows("schedule") for when in whens if when)


def _target(written: str, config: Config, at: Location, document: Document) -> str:
    found = next((name for name in config.targets if name.lower() == written.lower()), None)
    if found is None:
        document.fail(at, f"unknown target '{written}'.", suggest(written, config.targets))
    return found
