"""The targets and suites that a person names, for a manual run or to switch them off."""

import re
from collections.abc import Collection

from accelci.config.model import Config
from accelci.errors import UsageError, suggest
from accelci.plan.select import Facts, work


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


def check_picks(config: Config, facts: Facts) -> None:
    """Refuse a manual run that would pass without something that it names."""
    selected = work(config, facts)
    for suite in sorted(facts.only_suites.difference(*selected.values())):
        raise UsageError(f"No target of this run can run the suite '{suite}'.", "Name a target that can.")
    for target in sorted(facts.only.difference(map(str.lower, selected))):
        raise UsageError(f"The target '{target}' can run no suite of this run.", "Name a suite that fits it.")
