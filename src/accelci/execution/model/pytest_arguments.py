"""Reads the arguments that follow `--`, and adds them to those of a pytest suite. Pure."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelci.errors import UsageError

# pytest's own options, and those of common plugins. Only pytest knows whether any other takes a value.
_SHORT = re.compile(r"-(?P<flags>[xvqsl]*)(?:(?P<letter>[kmcpoWrn])=?(?P<value>.+)?)?", re.DOTALL)
_WITH_VALUE = frozenset(
    """--basetemp --capture --color --confcutdir --config-file --cov --cov-config --cov-report --deselect
    --dist --doctest-glob --durations --html --ignore --ignore-glob --import-mode --junit-xml --junitxml
    --log-cli-level --log-file --log-level --maxfail --override-ini --pdbcls --randomly-seed --reruns
    --rootdir --tb --timeout""".split()  # noqa: SIM905
)
_LAST_FAILED = ("--lf", "--last-failed")
_COLLECT_ONLY = ("--co", "--collect-only", "--collectonly")
_FLAGS = frozenset(
    """--cache-clear --disable-warnings --doctest-modules --exitfirst --failed-first --ff --full-trace
    --new-first --nf --no-cov --no-header --pdb --quiet --runxfail --showlocals --strict-markers --trace
    --verbose""".split()  # noqa: SIM905
).union(_LAST_FAILED, _COLLECT_ONLY)
_RUN_NO_TEST = frozenset(("-h", "--help", "-V", "--version", "--fixtures", "--markers", "--cache-show"))
_CAPTURE = ("-s", "--capture")
_FILTERS = ("-k", "-m")
_KEEP_ALL_TESTS = ("-x", "-v", "-q", "-l", "--exitfirst", "--maxfail", "--verbose", "--tb", "--pdb")


class Argument(NamedTuple):
    """An option with its value, or a path, which has no name."""

    name: str
    value: str
    words: tuple[str, ...]


def is_pytest_option(word: str) -> bool:
    name = word.partition("=")[0]
    return name in _WITH_VALUE or name in _FLAGS or (word != "-" and bool(_SHORT.fullmatch(word)))


def _parse(words: Sequence[str]) -> Iterator[Argument]:
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            yield Argument("", word, (word,))
            continue
        if short := word != "-" and _SHORT.fullmatch(word):
            yield from (Argument(f"-{flag}", "", (f"-{flag}",)) for flag in short["flags"])
            if not short["letter"]:
                continue
            name, value = f"-{short['letter']}", short["value"] or ""
            word, takes_next = name + value, not value
        elif equals or name in _FLAGS or not rest or rest[-1].startswith("-"):
            takes_next = False
        else:
            takes_next = name in _WITH_VALUE or not ("::" in rest[-1] or rest[-1].endswith(".py"))
        if takes_next and rest:
            value = rest.pop()
            yield Argument(name, value, (word, value))
        else:
            yield Argument(name, value, (word,))


class PytestArguments(NamedTuple):
    """What follows `--`. accelci acts on some of it itself, since it sees every process and suite."""

    words: tuple[str, ...] = ()  # those that pytest gets
    paths: tuple[str, ...] = ()
    max_failures: int = 0
    verbose: bool = False
    last_failed: bool = False
    collect_only: bool = False
    shows_output: bool = False  # -s, which accelci obeys for every kind of suite
    filters: bool = False  # -k or -m chooses among the tests

    @property
    def may_deselect(self) -> bool:
        return any(each.name not in _KEEP_ALL_TESTS for each in _parse(self.words))

    @classmethod
    def of(cls, words: Sequence[str]) -> "PytestArguments":
        arguments = list(_parse(words))
        names, limit = {each.name for each in arguments}, 0
        if asks := names & _RUN_NO_TEST:
            raise UsageError(f"With {min(asks)}, pytest runs no test.", f"Run `pytest {min(asks)}` yourself.")
        for each in arguments:
            if each.name in ("-x", "--exitfirst"):
                limit = 1
            elif each.name == "--maxfail":
                if not each.value.isdecimal():
                    raise UsageError(f"--maxfail needs a whole number, not '{each.value}'.")
                limit = int(each.value)
        captures = [each.value for each in arguments if each.name in _CAPTURE]
        if wrong := set(captures) - {"", "no", "tee-sys", "fd", "sys"}:
            raise UsageError(f"--capture takes fd, sys, no or tee-sys, not '{min(wrong)}'.")
        ours = ("", *_CAPTURE, *_LAST_FAILED, *_COLLECT_ONLY)
        return cls(
            words=tuple(word for each in arguments if each.name not in ours for word in each.words),
            paths=tuple(each.value for each in arguments if not each.name),
            max_failures=limit,
            verbose=not names.isdisjoint(("-v", "--verbose")),
            last_failed=not names.isdisjoint(_LAST_FAILED),
            collect_only=not names.isdisjoint(_COLLECT_ONLY),
            shows_output=bool(captures) and captures[-1] not in ("fd", "sys"),
            filters=not names.isdisjoint(_FILTERS),
        )


def combined(own: Sequence[str], added: Sequence[str]) -> list[str]:
    """Add to a suite's arguments. pytest obeys only its last -k or -m, so two of them are joined by `and`."""
    end = own.index("--") if "--" in own else len(own)
    before, after = ({each.name: each.value for each in _parse(words)} for words in (own[:end], added))
    joined = [
        word
        for name in _FILTERS
        if before.get(name) and name in after
        for word in (name, f"({before[name]}) and ({after[name]})" if after[name].strip() else before[name])
    ]
    return [*own[:end], *added, *joined, *own[end:]]
