"""Decides which jobs run, and why. When a fact is unknown, everything runs."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from accelci.config.model import Config, EventKind, Suite, Target, When
from accelci.config.needs import with_needs
from accelci.github.statuses import EVERY_TARGET
from accelci.plan.expand import expand
from accelci.plan.model import Job, JobState

SWITCH = "ACCELCI_DISABLED"

_OTHER_SUITES = "this manual run names other suites"
_STANDARD_LABEL = re.compile(
    r"ubuntu-(latest|slim|\d\d\.\d\d(-arm)?)|windows-(latest|\d{4}|11-arm)|macos-(latest|\d\d(-intel)?)",
    re.IGNORECASE,
)


class Facts(Struct, kw_only=True):
    """What selection depends on, besides the config. Names of labels and targets are in lower case."""

    event: EventKind | None = None
    changed: list[str] | None = None
    unsure: str = ""  # why `changed` is None
    labels: frozenset[str] = frozenset()
    draft: bool = False
    cron: str = ""  # the config's line that started the run; empty for all
    outsider: str = ""  # who sent the change, if hardware needs an approval
    approved: frozenset[str] = frozenset()
    only: frozenset[str] = frozenset()  # the targets that a manual run names
    only_suites: frozenset[str] = frozenset()  # and the suites, as the config spells them
    disabled: frozenset[str] = frozenset()
    offline: frozenset[str] = frozenset()
    failed: dict[str, list[str]] = {}  # targets that are red on this commit, with the suites that they had


class Choice(NamedTuple):
    """Whether a `when` holds, and why."""

    selected: bool
    reason: str


def is_hosted(target: Target) -> bool:
    if target.hosted is not None:
        return target.hosted
    return not target.runner_group and all(map(_STANDARD_LABEL.fullmatch, target.runs_on))


def conditions(config: Config) -> list[When]:
    sections: list[Config | Target | Suite] = [config, *config.targets.values(), *config.suites.values()]
    return [section.when for section in sections if section.when]


def select(config: Config, facts: Facts) -> list[Job]:
    jobs = expand(config)
    selector = _Selector(config, facts)
    decided = {name: selector.decide(name, target) for name, target in config.targets.items()}
    for job in jobs:
        job.state, job.reason, job.suites, job.left_out = decided[job.target]
        job.failed_before = job.target.lower() in facts.failed
    return jobs


def work(config: Config, facts: Facts) -> dict[str, list[str]]:
    """The suites that each selected target is to run, whether or not its hosts are there."""
    selector = _Selector(config, replace(facts, disabled=frozenset()))
    decided = {name: selector.decide(name, target) for name, target in config.targets.items()}
    return {
        name: [suite for suite in suites if suite not in left_out]
        for name, (state, _, suites, left_out) in decided.items()
        if state is not JobState.UNSELECTED
    }


def waits_until_ready(config: Config, facts: Facts) -> bool:
    """Whether a required target would have more to run if the pull request were no draft."""
    now, then = work(config, facts), work(config, replace(facts, draft=False))
    return any(now.get(name) != then.get(name) for name, target in config.targets.items() if target.required)


def scheduled_work(config: Config, cron: str) -> dict[str, list[str]]:
    """What `cron` and the config's other lines run between them."""
    runs = [work(config, Facts(event="schedule", cron=line)) for line in {cron, *config.cron_lines}]
    return {name: sorted({suite for run in runs for suite in run.get(name, ())}) for name in config.targets}


def awaited_labels(config: Config, facts: Facts, targets: Iterable[str]) -> list[str]:
    """The labels that are not set, and that could give these targets more to run."""
    every = _labels(conditions(config))
    now, then = _Selector(config, facts), _Selector(config, replace(facts, labels=every))
    whens: list[When | None] = []
    for name in targets:
        target = config.targets[name]
        state, _, suites, _ = now.decide(name, target)
        fullest, _, all_suites, left_out = then.decide(name, target)
        if fullest not in (JobState.OFF, JobState.UNSELECTED):
            whens += [config.when, target.when] if state is JobState.UNSELECTED else []
            whens += [config.suites[s].when for s in all_suites if s not in suites and s not in left_out]
    return sorted(_labels(whens) - facts.labels)


def _labels(whens: Iterable[When | None]) -> frozenset[str]:
    return frozenset(label.lower() for when in whens if when for label in when.labels)


class _Selector:
    """Decides each target's state and suites for one set of facts. Caches the matches of paths."""

    def __init__(self, config: Config, facts: Facts) -> None:
        self._config = config
        self._facts = facts
        self._matches: dict[tuple[tuple[str, ...], tuple[str, ...]], str | None] = {}

    @cached_property
    def _everything(self) -> Choice:
        return self._choose(self._config.when)

    @cached_property
    def _suites(self) -> dict[str, Choice]:
        if named := self._facts.only_suites:
            return {name: Choice(name in named, _OTHER_SUITES) for name in self._config.suites}
        return {name: self._choose(suite.when) for name, suite in self._config.suites.items()}

    def decide(self, name: str, target: Target) -> tuple[JobState, str, list[str], dict[str, str]]:
        asked = name.lower() in self._facts.approved | self._facts.only
        unfit = {
            key: why
            for key, suite in self._config.suites.items()
            if (why := suite.why_not(name, target.backend, target.devices, min(suite.nproc, default=1)))
        }
        # Taking a label away must not turn a red commit green.
        failed = self._facts.failed.get(name.lower())
        skipped = {
            key: choice.reason
            for key, choice in self._suites.items()
            if not choice.selected and key not in (failed or ())
        }
        has_none = self._config.suites.keys() <= unfit.keys() | skipped.keys()
        if (asked or failed is not None) and has_none and not self._facts.only_suites:
            skipped = {}
        skipped |= self._on_other_schedules(name)
        suites = self._with_needs(skipped, unfit)
        skipped = {key: reason for key, reason in skipped.items() if key not in suites}
        choice = self._choose_target(name, target, asked)
        if failed is not None and not choice.selected:
            choice = Choice(True, "it has failed on this commit")
        if not choice.selected:
            skipped, unfit = {}, {}
        elif set(suites) <= unfit.keys():
            choice = Choice(False, "no selected suite fits it" if suites else "no suite is selected")
        return *self._state(name.lower(), target, choice), suites, unfit | skipped

    def _with_needs(self, skipped: dict[str, str], unfit: dict[str, str]) -> list[str]:
        """The suites that are not skipped, and those that they need."""
        suites = self._config.suites
        chosen = with_needs(
            suites, (key for key in suites if key not in skipped), lambda key: key not in unfit
        )
        return [key for key in suites if key in chosen]

    def _on_other_schedules(self, target: str) -> dict[str, str]:
        """The suites that the run's cron line does not run on this target, each with the reason."""
        cron = self._facts.cron
        lines = {suite: self._config.schedule_of(target, suite) for suite in self._config.suites if cron}
        return {
            suite: f"its schedule is `{'` and `'.join(own)}`" if own else "it has no schedule"
            for suite, own in lines.items()
            if cron not in own
        }

    def _choose_target(self, name: str, target: Target, asked: bool) -> Choice:
        if asked:
            return Choice(True, "asked for by name")
        if self._facts.only:
            return Choice(False, "this manual run names other targets")
        if self._facts.event == "merge-queue" and not target.required:
            return Choice(False, "the merge queue waits for no optional target")
        if self._on_other_schedules(name).keys() == self._config.suites.keys():
            return Choice(False, f"nothing is scheduled on it for `{self._facts.cron}`")
        own = self._choose(target.when)
        by_label = bool(target.when and self._label(target.when))
        return own if target.when and (by_label or self._everything.selected) else self._everything

    def _state(self, name: str, target: Target, choice: Choice) -> tuple[JobState, str]:
        facts = self._facts
        if name in facts.disabled:
            return JobState.OFF, f"switched off by the variable `{SWITCH}`"
        if not choice.selected:
            return JobState.UNSELECTED, choice.reason
        if facts.outsider and not is_hosted(target) and not facts.approved & {name, EVERY_TARGET}:
            return (
                JobState.WAITING,
                f"the change comes from {facts.outsider}, so a maintainer must approve it",
            )
        if name in facts.offline:
            return JobState.OFFLINE, f"no runner with the labels {', '.join(target.runs_on)} is online"
        return JobState.RUN, choice.reason

    def _choose(self, when: When | None) -> Choice:
        facts = self._facts
        if when is None:
            return Choice(True, "always runs")
        if facts.event and not when.allows(facts.event):
            return Choice(False, f"runs only on {', '.join(when.events)}")
        if facts.draft and not when.drafts:
            return Choice(False, "waits until the pull request is ready for review")
        if label := self._label(when):
            return Choice(True, f"the label `{label}` is set")
        wanted = f"the label `{'` or `'.join(when.labels)}`"
        if when.paths or when.paths_ignore:
            if facts.changed is None:
                return Choice(True, facts.unsure)
            if path := self._first_match(when, facts.changed):
                return Choice(True, f"`{path}` changed")
            return Choice(
                False, "no change in its paths" + (f", and {wanted} is not set" if when.labels else "")
            )
        if when.labels and facts.event in ("pull-request", "merge-queue"):
            return Choice(False, f"needs {wanted}")
        return Choice(True, f"runs on {facts.event}" if facts.event else "no event is given")

    def _label(self, when: When) -> str | None:
        return next((label for label in when.labels if label.lower() in self._facts.labels), None)

    def _first_match(self, when: When, changed: list[str]) -> str | None:
        from pathspec import GitIgnoreSpec

        key = tuple(when.paths), tuple(when.paths_ignore)
        if key not in self._matches:
            wanted, ignored = map(GitIgnoreSpec.from_lines, key)
            # Most files match no pattern at all, which the bare expressions find far sooner.
            searches = [p.regex.search for p in wanted.patterns if p.include and p.regex]
            likely = {path for search in searches for path in filter(search, changed)}
            paths = wanted.match_files(sorted(likely)) if when.paths else changed
            self._matches[key] = next((str(path) for path in paths if not ignored.match_file(path)), None)
        return self._matches[key]
