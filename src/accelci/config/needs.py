"""What a suite's `needs` mean for the choice of suites. Pure."""

from collections.abc import Callable, Iterable, Mapping

from accelci.config.model import Suite


def all_needs(suites: Mapping[str, Suite], name: str) -> list[str]:
    """Return the suites that this one waits for, directly or through others."""
    found = list(suites[name].needs)
    for needed in found:
        found += [each for each in suites[needed].needs if each not in found]
    return found


def with_needs(suites: Mapping[str, Suite], chosen: Iterable[str], fits: Callable[[str], bool]) -> list[str]:
    """Add the suites that the chosen ones need. A needed suite that the target cannot run is left out."""
    names = list(chosen)
    needed = (each for name in names if fits(name) for each in all_needs(suites, name) if fits(each))
    return list(dict.fromkeys([*names, *needed]))
