"""The commands that repeat a failure, and that show what it printed. Pure."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from accelci.plan.names import DEFAULT_CONFIG
from accelci.results import DEFAULT_OUT, SETUP_NAME, Case, CaseKind, JobResult, RunOptions

# What a terminal, a CI log or a comment would drop or change.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]|##\[")


class Locations(NamedTuple):
    """The paths on a run's command line, which mean something only on its own host."""

    config: str = ""
    python: str = ""
    out: str = ""

    def for_run(self) -> list[str]:
        config = ["-c", self.config] if self.config not in ("", DEFAULT_CONFIG) else []
        return config + (["--python", self.python] if self.python else [])

    def for_results(self) -> list[str]:
        return ["--out", self.out] if self.out not in ("", DEFAULT_OUT) else []


def _quote(word: str) -> str:
    """Quote for a shell. Characters that would not survive being shown are escaped, as bash and zsh read."""
    if not _INVISIBLE.search(word):
        return shlex.quote(word)
    plain = re.sub(r"[\\']", r"\\\g<0>", word)
    return "$'" + _INVISIBLE.sub(lambda found: "".join(f"\\x{b:02x}" for b in found[0].encode()), plain) + "'"


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(_quote, ["accelci", *words]))


def axis_options(axes: dict[str, str]) -> list[str]:
    return [word for name, value in axes.items() for word in ("--axis", f"{name}={value}")]


def reproduce_command(result: JobResult, case: Case, locations: Locations) -> str:
    """Return the command that runs a case as its job did. Empty if accelci cannot run it."""
    # We do not know a plain JUnit file's command, and only a workflow can run a step.
    if not result.backend or case.kind is CaseKind.STEP:
        return ""
    options, is_setup = result.options, case.kind is CaseKind.SETUP
    words = [
        "run",
        *["--target", result.target] * (not options.local_target),
        *["--emulate"] * result.emulated,
    ]
    words += axis_options(result.axes)
    words += ["--setup"] * (is_setup or options.needs_setup)
    words += ["--suite", case.suite] * (case.suite != SETUP_NAME)
    if is_setup:
        return command_line([*words, *locations.for_run()])
    is_launch = case.kind is CaseKind.LAUNCH or case.imported
    if not is_launch and case.kind is not CaseKind.SESSION:
        words += (word for name in (*case.needs, case.name) for word in ("--test", name))
        words += ["--in-order"] * bool(case.needs)
    words += [*_conditions(options, case), *locations.for_run()]
    if options.pytest_args and not is_launch:
        words += ["--", *options.pytest_args]
    return command_line(words)


def _conditions(options: RunOptions, case: Case) -> Iterator[str]:
    is_flaky = case.repeats and case.repeats.failures < case.repeats.runs
    values = {
        "--seed": options.seed if case.seed is None else case.seed,
        "--hash-seed": options.hash_seed,
        "--timeout": options.timeout and f"{options.timeout:g}",
        "--repeat": options.repeat if is_flaky else None,
    }
    for option, value in values.items():
        if value is not None:
            yield from (option, str(value))


def logs_command(case: Case, locations: Locations) -> str:
    name = case.suite if case.imported else case.name
    return command_line(["logs", *locations.for_results(), *["--"] * name.startswith("-"), name])
