"""Runs a config's suites in stages, as their `needs` and `setup` ask, and keeps their artifacts."""

import dataclasses

from msgspec.structs import replace

from accelci.backends import tool
from accelci.backends.model import Environment
from accelci.events import RoundStarted
from accelci.execution.gangs.artifacts import ArtifactStore
from accelci.execution.gangs.interpreters import warm_up
from accelci.execution.model.work import SuiteRun, new_seed
from accelci.execution.outcomes.repeats import merge_rounds
from accelci.execution.scheduling.stage_plan import plan_stages, why_held_back
from accelci.execution.supervisor import Place, Supervisor
from accelci.host.threads import in_thread
from accelci.results import Case, CaseKind, Fault, Outcome


class StagedSupervisor(Supervisor):
    """The supervisor of `accelci run`. During a stage, its `request` has only that stage's suites."""

    _stages: tuple[list[SuiteRun], ...] = ()  # those that have not ended
    _unmatched: set[str]  # the values of `--test` that no stage has found
    _first_repeated: int | None = None  # the position of the first case that `--repeat` has not merged yet

    async def _run(self) -> None:
        request = self.request
        self._stages = tuple(plan_stages(request.suites, request.workspace))
        self._unmatched = set(request.selection.tests)
        self._artifacts = ArtifactStore(
            request.suites, request.workspace, self._scratch, self._logs, request.max_artifact_mib
        )
        await super()._run()

    async def _run_suites(self, place: Place) -> None:
        is_first = True
        while self._stages:
            ran = await self._run_stage(self._not_held_back(self._stages[0]), place, is_first)
            await self._keep_artifacts(ran)
            self._stages, is_first = self._stages[1:], False

    def _not_held_back(self, stage: list[SuiteRun]) -> list[SuiteRun]:
        """Record the suites whose needs have not passed as not run, and return the others."""
        reasons = {suite: why_held_back(suite, self.result) or self._why_stopped() for suite in stage}
        for name, reason in ((suite.name, reason) for suite, reason in reasons.items() if reason):
            self._unmatched.clear()  # they may be in this suite
            self._recorder.add(
                Case(
                    kind=CaseKind.LAUNCH,
                    suite=name,
                    name=name,
                    nproc=0,
                    outcome=Outcome.NOT_RUN,
                    reason=reason,
                )
            )
        return [suite for suite in stage if not reasons[suite]]

    async def _run_stage(self, suites: list[SuiteRun], place: Place, is_first: bool) -> list[SuiteRun]:
        """Run one stage, and return the suites that ran."""
        if not suites:
            return []
        env, first = place.env, suites[0]
        needs_new_zygotes = not is_first or first.config.setup
        if needs_new_zygotes:  # the old ones would miss what `setup` installs, or import it half installed
            await self._end_zygotes()
        if first.config.setup:
            exported = await self._set_up(first.config.setup, place.site, env, first)
            if exported is None:
                self._unmatched.clear()
                await self._keep_artifacts(suites, have_run=False)
                return []
            # As at the top level, what the setup exports overrides `env`.
            own = {name: exported.get(name) for name in first.config.env}
            env, suites = exported, [dataclasses.replace(first, config=replace(first.config, env=own))]
        self.request = dataclasses.replace(self.request, suites=suites)
        if needs_new_zygotes:
            self._zygotes.append(warm_up(self.request, env, place.site))
        hash_seed = self._zygotes[-1].env.get("PYTHONHASHSEED", "")
        if is_first and hash_seed.isdecimal() and int(hash_seed) != self.request.seed:
            self.result.options.hash_seed = int(hash_seed)
        if wanted := self.request.wanted_python:
            await self._check_python(wanted)
        if self.request.choices.repeat:
            await self._run_rounds(place, env)
        else:
            await super()._run_suites(place)
        return suites

    async def _run_rounds(self, place: Place, env: Environment) -> None:
        """Run the stage as often as `--repeat` asks, each time in new interpreters and with a new seed."""
        first, rounds = self.request, self.request.choices.repeat
        suites, self._first_repeated = first.suites, len(self.result.cases)
        for number in range(1, rounds + 1):
            keeps_seed = number == 1 or first.choices.seed is not None
            self.request = dataclasses.replace(
                first,
                suites=[SuiteRun(run.name, run.config, []) for run in suites],
                seed=first.seed if keeps_seed else new_seed(),
            )
            if number > 1:
                await self._end_zygotes()
                self._zygotes.append(warm_up(self.request, env, place.site))
            self._recorder.round_seed = self.request.seed
            self._emit(RoundStarted(number, rounds))
            await super()._run_suites(place)
            if self._why_stopped():
                break
        self.request, self._recorder.round_seed = first, None
        self._merge_rounds()

    def _merge_rounds(self) -> None:
        if (start := self._first_repeated) is not None:
            self.result.cases[start:], self._first_repeated = merge_rounds(self.result.cases[start:]), None

    def _complete_result(self) -> None:
        super()._complete_result()
        self._merge_rounds()

    def _why_stopped(self) -> str:
        return self._recorder.why_stopped(self.request.choices.pytest.max_failures)

    async def _check_python(self, wanted: str) -> None:
        """Note that `--axis` cannot give the tests the job's Python, which in CI a workflow step installs."""
        zygotes = self._zygotes[-1]  # with only cold suites, none of them starts that interpreter
        (reply,) = await in_thread(lambda: tool.run(zygotes.python, ("-V",), zygotes.env))
        found = reply.optional(lambda text: text.split()[1]) or "of an unknown version"
        if not f"{found}.".startswith(f"{wanted.removesuffix('.x')}."):
            self.result.options.other_python = True
            cause = f"This job has Python {wanted} in CI, but the tests ran on Python {found} here."
            self._recorder.fault(Fault(cause=cause, fix="Name another interpreter with --python."))

    def _check_matched(self, unmatched: set[str]) -> None:
        self._unmatched &= unmatched
        if len(self._stages) == 1:
            super()._check_matched(self._unmatched)

    async def _keep_artifacts(self, suites: list[SuiteRun], have_run: bool = True) -> None:
        if store := self._artifacts:
            await in_thread(lambda: store.keep(suites, have_run))

    def _tests_have_ended(self) -> None:
        if self._artifacts:
            self._artifacts.keep([suite for stage in self._stages for suite in stage], have_run=False)
            self.result.artifacts = self._artifacts.summary()
