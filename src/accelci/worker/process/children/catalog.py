"""Chooses the template for a child, or the one to build first. Pure."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.worker.process.children.program import Program
from accelci.worker.process.children.request import Request
from accelci.worker.process.preloading import inputs
from accelci.worker.process.preloading.extending import Verdict, package_of
from accelci.worker.process.preloading.inputs import Access, Surroundings

# How many templates may be built for one import and never reused, before no more are built for it.
_TRIES = 3
_PER_TEST = (inputs.READ, inputs.NAMES, inputs.CWD, inputs.ARGV)


@dataclass(eq=False)
class Template:
    """What the server knows of a process that it forks children from."""

    interpreter: list[object]
    accesses: list[Access]
    modules: frozenset[str]
    parent: Template | None = None
    learned: frozenset[str] = frozenset()  # modules of torch that other processes have imported
    steps: tuple[str, ...] = ()  # of a program: those that loaded something, in order
    done: set[str] = field(default_factory=set)  # steps that need nothing more
    added: frozenset[str] = frozenset()  # the steps for which it was built
    occasion: object = None  # the launch that it was built for, until another has used it

    @property
    def root(self) -> Template:
        return self.parent.root if self.parent else self

    def lacks(self, steps: Iterable[str]) -> list[str]:
        return [s for s in steps if s not in self.done and s.replace(":", ".") not in self.modules]


class Build(NamedTuple):
    """A template to make. One with no parent is a new interpreter that imports torch."""

    parent: Template | None
    steps: tuple[str, ...] = ()
    is_own: bool = False  # the steps are a program's own, and not learned from other programs


class Catalog:
    """Owns what is known of a gang's templates, and of the imports that cannot be preloaded."""

    def __init__(self) -> None:
        self.templates: list[Template] = []  # the least recently used first
        self.unshared: set[str] = set()  # modules of libraries that each child imports itself
        self._need_cold: set[tuple[str, ...]] = set()  # the first imports of programs that cannot start warm
        self._not_learned: set[str] = set()
        self._failed_interpreters: list[object] = []
        self._unrewarded: Counter[str] = Counter()
        self._read_by_learned: set[str] = set()

    def note_volatile(self, request: Request, program: Program, occasion: object) -> bool:
        """Stop preloading a module whose inputs were never the same twice. Returns whether it found one."""
        now = Surroundings(program.env, request.cwd, program.argv)
        count = len(self.unshared)
        own = [each for each in self.templates if each.steps and each.parent and _leads(each, program.steps)]
        for each in own if all(inputs.first_difference(each.accesses, now) for each in own) else ():
            if each.occasion not in (None, occasion) and not inputs.first_difference(each.root.accesses, now):
                # It is in one of these steps. Their leading imports become steps in turn.
                steps = (step.replace(":", ".") for step in each.steps)
                readers = {
                    a.module
                    for a in each.accesses
                    if a.kind in _PER_TEST and inputs.first_difference([a], now)
                }
                self.unshared.update(readers.intersection(steps) or [each.steps[-1].replace(":", ".")])
        return len(self.unshared) > count

    def choose(
        self, request: Request, program: Program, learned: Sequence[str], may_build: bool
    ) -> Template | Build | None:
        """Choose the template to fork a child from, or the one to build first.

        Returns None for a cold start.
        """
        if any(tuple(program.steps[: len(steps)]) == steps for steps in self._need_cold):
            return None
        # The program may change a variable first, and import such a module afterwards.
        allows_learned = program.written.isdisjoint(self._read_by_learned)
        now = Surroundings(program.env, request.cwd, program.argv)
        fitting = (
            each
            for each in sorted(self.templates, key=lambda template: -len(template.modules))
            if each.interpreter == request.interpreter
            and (allows_learned or not each.learned)
            and _leads(each, program.steps)
            and not inputs.first_difference(each.accesses, now)
        )
        best = next(fitting, None)
        if best is None:
            return Build(None) if may_build and request.interpreter not in self._failed_interpreters else None
        wanted = [
            n for n in best.lacks(learned) if n not in self._not_learned and self._unrewarded[n] < _TRIES
        ]
        if may_build and wanted and allows_learned:
            # A template with no program's libraries serves every program, so it gets them first.
            common = next((each for each in itertools.chain([best], fitting) if not each.steps), best)
            return Build(common if common.lacks(wanted) else best, tuple(common.lacks(wanted) or wanted))
        if may_build and best.lacks(program.steps):
            return Build(best, tuple(program.steps), is_own=True)
        return best

    def differences(self, request: Request, program: Program) -> set[str]:
        """Name the differences that make the existing templates unsuitable for this program."""
        now = Surroundings(program.env, request.cwd, program.argv)
        return {
            inputs.first_difference(each.accesses, now)
            if each.interpreter == request.interpreter
            else "its start"
            for each in self.templates
        } - {""}

    def add(self, template: Template) -> None:
        self.templates.append(template)
        if template.parent:
            new = template.learned - template.parent.learned
            self._unrewarded.update(template.added)
            self._read_by_learned.update(
                access.name
                for access in template.accesses[len(template.parent.accesses) :]
                if new and access.kind == inputs.READ
            )

    def note_use(self, template: Template, occasion: object) -> None:
        used: Template | None = template
        while used:  # a parent counts as used too, so that it outlasts what was forked from it
            if used.occasion not in (None, occasion):
                used.occasion = None
                self._unrewarded.subtract(used.added)
            if used in self.templates:
                self.templates.remove(used)
                self.templates.append(used)
            used = used.parent

    def note_failure(self, build: Build, step: str, verdict: Verdict) -> None:
        """Record why a template could not be built, so that it is not tried again.

        `step` is the import that the build had begun.
        """
        if verdict is Verdict.NOTHING_NEW and build.parent:
            build.parent.done.update(build.steps)
        elif verdict is Verdict.DIFFERS or (build.is_own and not step):
            self._need_cold.add(build.steps[: build.steps.index(step) + 1] if step else build.steps)
        elif build.is_own:
            self.unshared.add(step.replace(":", "."))
        else:  # the later ones mostly build on it, and each would cost another try
            self._not_learned.update(build.steps[build.steps.index(step) if step else 0 :])

    def note_failed_root(self, request: Request) -> None:
        self._failed_interpreters.append(request.interpreter)


def _leads(template: Template, steps: Sequence[str]) -> bool:
    """Whether a program starts with the template's own imports, with its packages in the same order."""
    root = template.root

    def packages(names: Iterable[str]) -> list[str]:
        return [top for top in dict.fromkeys(map(package_of, names)) if top not in root.modules]

    own = packages(template.steps)
    return set(template.steps) <= set(steps) and packages(steps)[: len(own)] == own
