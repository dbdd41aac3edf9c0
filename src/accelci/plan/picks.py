"""Reads what a run names: the targets and suites of a manual run, a cron line, and targets that are off."""

import re
from collections.abc import Callable, Collection

from accelci.config.model import Config
from accelci.errors import UsageError, suggest
from accelci.plan.model import Plan
from accelci.plan.select import SWITCH, Facts, work


def listed(text: str) -> list[str]:
    """The names in a list as people type it, also with commas, quotes or brackets."""
    return re.findall(r"""[^\s,;"'\[\]]+""", text)


def picked(text: str, known: Collection[str], kind: str) -> frozenset[str]:
    """The names in `text`, as the config spells them."""
    spellings = {name.lower(): name for name in known}
    for name in listed(text):
        if name.lower() not in spellings:
            raise UsageError(f"There is no {kind} '{name}'.", suggest(name, known))
    return frozenset(name if name in known else spellings[name.lower()] for name in listed(text))


def check_picks(config: Config, facts: Facts, plan: Plan) -> None:
    """Refuse a manual run that would pass without something that it names."""
    if not (facts.only or facts.only_suites):
        return
    selected = work(config, facts)
    others = {name for name, target in config.targets.items() if not plan.covers(target.required)}
    off = {name for name in config.targets if name.lower() in facts.disabled}
    other = "optional" if plan.scope == "required" else "required"
    start_other = f"Start the {other} targets' workflow for it."
    running = [suites for name, suites in selected.items() if name not in others | off]
    for name in (name for name in config.targets if name.lower() in facts.only):
        if name in others:
            raise UsageError(
                f"The target '{name}' is {other}, and this workflow does not run it.", start_other
            )
        if name in off:
            raise UsageError(
                f"The target '{name}' is switched off by the variable `{SWITCH}`.", "Remove it from there."
            )
    for suite in sorted(facts.only_suites.difference(*running)):
        is_elsewhere = any(suite in selected.get(name, ()) for name in others)
        fix = start_other if is_elsewhere else "Name a target that can, and that is not switched off."
        raise UsageError(f"No target of this run can run the suite '{suite}'.", fix)
    for target in sorted(facts.only.difference(map(str.lower, selected))):
        raise UsageError(f"The target '{target}' can run no suite of this run.", "Name a suite that fits it.")


def picked_cron(text: str, config: Config) -> str:
    """The config's cron line that a person asks about."""
    line = " ".join(text.split())
    if line not in config.cron_lines:
        fix = suggest(line, config.cron_lines) if config.cron_lines else "Add it to a `schedule`."
        raise UsageError(f"The config has no cron line '{line}'.", fix)
    return line


def fired_cron(text: str, config: Config, note: Callable[[str], None]) -> str:
    """The config's line that started the run. Empty if it has no such line, and then everything runs."""
    line = " ".join(text.split())
    if line and config.cron_lines and line not in config.cron_lines:
        note(f"The config has no cron line `{line}`, so no `schedule` limits this run.")
    return line if line in config.cron_lines else ""


def switched(text: str, config: Config, note: Callable[[str], None]) -> frozenset[str]:
    """The names to switch off, in lower case. An unknown one is no error, as configs share the variable."""
    named = frozenset(listed(text.lower()))
    for name in sorted(named.difference(map(str.lower, config.targets))):
        fix = suggest(name, config.targets)
        note(f"The variable `{SWITCH}` names `{name}`, which is no target here. {fix}")
    return named


def part_of(config: Config, facts: Facts) -> str:
    """Return what distinguishes this run from others of its event. Empty unless those test other things."""
    if facts.only or facts.only_suites:
        return "partial"
    every = set(config.cron_lines) if facts.cron else set()
    schedules = (config.schedule_of(target, suite) for target in config.targets for suite in config.suites)
    return "" if all(map(every.issubset, schedules)) else facts.cron
