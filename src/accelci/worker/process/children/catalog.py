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
from accelci.worker.process.preloading.extending import Verdict
from accelci.worker.process.preloading.inputs import Access, Surroundings

# How often a module of torch is preloaded on the mere chance that a child imports it, until that pays.
_TRIES = 3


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
    uses: int = 0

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
        self._refused: set[str] = set()
        self._need_cold: set[str] = set()
        self._not_learned: set[str] = set()
        self._failed_interpreters: list[object] = []
        self._unrewarded: Counter[str] = Counter()
        self._read_by_learned: set[str] = set()

    def choose(
        self, request: Request, program: Program, learned: Sequence[str], may_build: bool
    ) -> Template | Build | None:
        """Return None for a cold start."""
        if self._need_cold.intersection(program.steps):
            return None
        end = next((n for n, step in enumerate(program.steps) if step in self._refused), len(program.steps))
        steps = program.steps[:end]
        # The program may change a variable first, and import such a module afterwards.
        allows_learned = program.written.isdisjoint(self._read_by_learned)
        now = Surroundings(program.env, request.cwd, program.argv)
        fitting = (
            each
            for each in sorted(self.templates, key=lambda template: -len(template.modules))
            if each.interpreter == request.interpreter
            and (allows_learned or not each.learned)
            and _leads(each, steps)
            and not inputs.first_difference(each.accesses, now)
        )
        if (best := next(fitting, None)) is None:
            return Build(None) if may_build and request.interpreter not in self._failed_interpreters else None
        wanted = [
            n for n in best.lacks(learned) if n not in self._not_learned and self._unrewarded[n] < _TRIES
        ]
        if not may_build or not (best.lacks(steps) or (wanted and allows_learned)):
            return best
        if wanted and allows_learned:
            # A template with no program's libraries serves every program, so it gets them first.
            common = next((each for each in itertools.chain([best], fitting) if not each.steps), best)
            return Build(common if common.lacks(wanted) else best, tuple(common.lacks(wanted) or wanted))
        return Build(best, tuple(steps), is_own=True)

    def add(self, template: Template) -> None:
        self.templates.append(template)
        if template.parent:
            new = template.learned - template.parent.learned
            self._unrewarded.update(new)
            self._read_by_learned.update(
                access.name
                for access in template.accesses[len(template.parent.accesses) :]
                if new and access.kind == inputs.READ
            )

    def note_use(self, template: Template) -> None:
        template.uses += 1
        if template.uses == 2 and template.parent:
            self._unrewarded.subtract(template.learned - template.parent.learned)
        used: Template | None = template
        while used:  # a parent counts as used too, so that it outlasts what was forked from it
            if used in self.templates:
                self.templates.remove(used)
                self.templates.append(used)
            used = used.parent

    def note_failure(self, build: Build, step: str, verdict: Verdict) -> None:
        """`step` is the one that the build had begun."""
        if verdict is Verdict.NOTHING_NEW and build.parent:
            build.parent.done.update(build.steps)
        elif build.is_own:
            (self._need_cold if verdict is Verdict.DIFFERS else self._refused).add(step)
        else:  # the later ones mostly build on it, and each would cost another try
            self._not_learned.update(build.steps[build.steps.index(step) if step else 0 :])

    def note_failed_root(self, request: Request) -> None:
        self._failed_interpreters.append(request.interpreter)


def _leads(template: Template, steps: Sequence[str]) -> bool:
    """Whether a program would make the template's own imports, with its packages in the same order."""
    root = template.root

    def packages(names: Iterable[str]) -> list[str]:
        tops = (name.partition(":")[0].partition(".")[0] for name in names)
        return [top for top in dict.fromkeys(tops) if top not in root.modules]

    own = packages(template.steps)
    return set(template.steps) <= set(steps) and packages(steps)[: len(own)] == own
