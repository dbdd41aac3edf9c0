"""Finds the earlier test that causes a failure, by running the failed test again after some of them. Pure."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

from accelci.execution.model.work import Test

_MAX_SUSPECTS = 3
_MAX_NAMED = 3


class Ran(NamedTuple):
    """A test that a process has run."""

    test: Test
    seconds: float
    changed: tuple[str, ...] = ()  # the settings and variables that it left changed


class Conclusion(NamedTuple):
    """What the runs have shown about one failure."""

    text: str = ""  # empty if it fails alone
    needs: Sequence[Ran] = ()


# Yields the tests to run before the failed one, in a new process. It is sent whether that then failed, or
# None if the run could not tell.
Search = Generator[Sequence[Ran], bool | None, Conclusion]


def search(earlier: Sequence[Ran], had_company: bool = False) -> Search:
    """Try the test alone, then after each of the likeliest culprits, then bisect all the earlier tests.

    `had_company`: it failed beside other processes of its suite, which these runs do not have.
    """
    fails_alone = yield []
    if fails_alone is not False:
        return Conclusion()
    suspects = [ran for ran in earlier if ran.changed][-_MAX_SUSPECTS:]
    for suspect in reversed(suspects if len(earlier) > 1 else ()):
        if (yield [suspect]):
            return _blame([suspect])
    fails_again = (yield earlier) if earlier else False
    if fails_again is None:
        return Conclusion(
            f"passes alone, so the cause may be one of the {len(earlier)} tests that its process ran before "
            "it"
        )
    if not fails_again and had_company:
        return Conclusion(
            "passes with no other process of its suite beside it, so it is flaky or shares a file or server "
            "with them; `spread: false` keeps them apart"
        )
    if not fails_again:
        return Conclusion("passed when it was run again, alone and after the same tests, so it may be flaky")
    while len(earlier) > 1:
        middle = len(earlier) // 2
        if (yield earlier[middle:]):
            earlier = earlier[middle:]
        elif (yield earlier[:middle]):
            earlier = earlier[:middle]
        else:
            break
    return _blame(earlier)


def _blame(needs: Sequence[Ran]) -> Conclusion:
    names = ", ".join(ran.test.name for ran in needs[:_MAX_NAMED])
    names += f" and {len(needs) - _MAX_NAMED} more" if len(needs) > _MAX_NAMED else ""
    changed = list(dict.fromkeys(change for ran in needs for change in ran.changed))
    left = f", which left changed: {', '.join(changed[:10])}" if changed else ""
    return Conclusion(f"passes alone, and fails after {names}{left}", needs)
