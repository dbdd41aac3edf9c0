"""Plans a project from a seed: passing tests, some harmless features, and mostly one fault or none."""

import random

from support.differential.model import Act, File, Function, Group, Plan
from support.differential.trouble import CRASHES, PATCHES

FAILURES = ["fail", "fail", "error", "disconnect"]
SCOPES = ["function", "class", "module", "package", "session"]
# On one rank only, these would make the ranks disagree.
ON_EVERY_RANK = {"skip", "importorskip", "xfail", "unsupported"}
RERUN_FILTERS = {
    # Each with the failure that it lets have another attempt, and one that it does not.
    "only_rerun=['ConnectionError']": ("disconnect", "fail"),
    "rerun_except=['AssertionError']": ("error", "fail"),
    "condition=True": ("fail", None),
    "condition=False": (None, "fail"),
    "condition='sys.platform == \"other\"'": (None, "error"),
    "": ("error", None),
}


def generate(seed):
    return Generator(seed).generate()


class Generator:
    """Owns the random state and the plan. Each feature is a method that changes the plan."""

    def __init__(self, seed):
        self.chance = random.Random(f"differential {seed}")
        self.pick = self.chance.choice
        self.numbers = iter(range(1000))
        self.plan = Plan(devices=self.pick([1, 2, 2, 3, 4, 4]), files=[])
        self.marked_share = self.pick([0, 0.5, 0.5, 1, 1])
        self.retries_by_plugin = self.sometimes(0.6)

    def generate(self):
        plan = self.plan
        plan.files = [self.new_file() for _ in range(self.pick([1, 1, 2, 2, 3]))]
        plan.files.sort(key=lambda file: file.path)
        if not all(function.counts for function in plan.functions) or self.sometimes(0.3):
            plan.nproc = self.pick([1, 1, self.chance.randint(1, plan.devices)])
        features = self.chance.choices(HARMLESS, k=self.pick([0, 1, 2, 2, 3, 3, 4, 6]))
        features += self.chance.choices(HARMFUL, k=self.chance.choices([0, 1, 2, 4], [35, 50, 10, 5])[0])
        # A dependency needs to know which functions have parameters.
        for feature in sorted(features, key=lambda feature: feature is Generator.dependency):
            plan.features.append(feature.__name__)
            feature(self)
        for function in plan.functions:
            self.remove_ambiguity(function)
        return plan

    def sometimes(self, share):
        return self.chance.random() < share

    def new_file(self):
        path = f"tests/{self.pick(['one', 'one', 'two'])}/test_{next(self.numbers):02}.py"
        kinds = self.chance.choices(["top", "class", "unittest"], [3, 1, 1], k=self.pick([1, 1, 2]))
        return File(path, [self.new_group(path, kind) for kind in kinds])

    def new_group(self, path, kind):
        name = "" if kind == "top" else f"Test{next(self.numbers):02}"
        group = Group(name, f"{path}::{name}" if name else path, kind == "unittest", [])
        usual = self.chance.randint(1, self.plan.devices)  # so that gangs are used again
        for _ in range(self.chance.randint(1, 3)):
            name = f"test_{next(self.numbers):02}"
            function = Function(name, f"{group.node_id}::{name}", group.is_unittest)
            if self.sometimes(self.marked_share):
                function.counts = (usual if self.sometimes(0.8) else self.chance.randint(1, 4),)
                if not group.is_unittest and self.sometimes(0.15):
                    function.counts = tuple(self.chance.sample(range(1, max(2, self.plan.devices) + 1), 2))
            if not group.is_unittest and self.sometimes(0.1):
                function.decorators.append("pytest.mark.parametrize('value', ['a', 'b'])")
                function.has_parameters = True
            group.functions.append(function)
        return group

    def some_function(self):
        """Often the last of a file, where fixtures end and features meet."""
        functions = self.pick(self.plan.files).functions
        return functions[-1] if self.sometimes(0.3) else self.pick(functions)

    def give(self, *steps, phases=("call", "call", "call", "setup", "teardown")):
        function = self.some_function()
        rank = self.chance.randrange(4) if self.sometimes(0.5) else None
        function.acts[self.pick(phases)] = Act(steps, rank)
        return function

    def load(self, entry_point, module):
        self.plan.plugins.setdefault(entry_point, module if self.sometimes(0.25) else entry_point)

    def remove_ambiguity(self, function):
        """Leave out the mixtures for which one plain pytest process defines no outcome."""
        plan = self.plan
        is_known = any(map(function.is_within, plan.known_failures))
        is_rerun = function.has("flaky") or "--reruns=1" in plan.options
        for phase, act in function.acts.items():
            if is_known or len(function.acts) > 1:  # an xfail gets no second attempt
                act.steps = act.steps[:1]
            if is_rerun:  # the plugin dies with its process
                act.steps = tuple("error" if step in CRASHES else step for step in act.steps)
            if phase == "teardown":  # pytest then skips the other teardowns, and fails the next test
                act.steps = tuple("error" if step.startswith("sys.exit") else step for step in act.steps)
            if plan.retries or "rerunfailures" in plan.plugins:  # the plugin leaves such a skip's fixtures up
                act.steps = tuple("skip" if step == "unsupported" else step for step in act.steps)
            if (
                len(function.acts) > 1
                or ON_EVERY_RANK.intersection(act.steps)
                or function.has("expectedFailure")
                or (function.in_unittest and phase != "call")
            ):
                act.rank = None

    # Fixtures

    def add_fixture(self, scopes=SCOPES, **steps):
        file, scope, name = self.pick(self.plan.files), self.pick(scopes), f"fixture_{next(self.numbers):02}"
        classes = [group for group in file.groups if group.name]
        scope = "module" if scope == "class" and not classes else scope
        reach = {
            "package": [
                f for other in self.plan.files if other.conftest == file.conftest for f in other.functions
            ],
            "session": self.plan.functions,
        }.get(scope, file.functions)
        options = f"scope={scope!r}"
        if scope == "class":
            self.pick(classes).decorators.append(f"pytest.mark.usefixtures({name!r})")
        elif self.sometimes(0.3):
            options += ", autouse=True"
        else:
            users = self.chance.sample(reach, self.chance.randint(1, min(4, len(reach))))
            with_parameters = self.sometimes(0.25) and not any(user.in_unittest for user in users)
            options += f", params={self.chance.sample(['good', 'bad'], 2)}" * with_parameters
            for user in users:
                user.decorators.append(f"pytest.mark.usefixtures({name!r})")
                user.has_parameters |= with_parameters
        arguments = "".join(f", {phase}={step!r}" for phase, step in steps.items())
        text = f"@pytest.fixture({options})\ndef {name}(request):\n"
        text += f"    yield from trouble.fixture(request{arguments})"
        home = {"package": file.conftest, "session": "conftest.py"}.get(scope)
        (self.plan.conftests.setdefault(home, []) if home else file.preamble).append(text)

    def sound_fixture(self):
        self.add_fixture()

    def skipping_fixture(self):
        self.add_fixture(setup="skip")

    def failing_setup(self):
        self.add_fixture(setup="error")

    def failing_teardown(self):
        if "stop" not in self.plan.features:
            self.add_fixture(teardown="error")

    def failing_unittest_method(self):
        groups = [group for file in self.plan.files for group in file.groups if group.is_unittest]
        if not groups or "stop" in self.plan.features:
            self.failure()
            return
        group, method = self.pick(groups), self.pick(["setUp", "tearDown", "setUpClass", "tearDownClass"])
        if method == "tearDownClass":
            group.methods["setUpClass"] = f"trouble.set_up_shared({group.name!r})"
            group.methods[method] = f"trouble.fail_shared_teardown({group.name!r})"
        else:
            group.methods[method] = "trouble.take('error')"

    # Skips and xfails

    def skip(self):
        function = self.some_function()
        marks = ["pytest.mark.skip", "pytest.mark.skipif(True, reason='no')", "pytest.mark.skipif('1 > 2')"]
        if self.sometimes(0.5):
            self.give(self.pick(["skip", "importorskip"]), phases=["setup", "call", "call"])
        else:
            function.decorators.append(self.pick(marks + ["unittest.skip('no')"] * 2 * function.in_unittest))

    def skipped_file(self):
        forms = [
            "pytest.skip('no', allow_module_level=True)",
            "pytest.importorskip('a_missing_module')",
            "raise unittest.SkipTest('no')",
            "pytestmark = pytest.mark.skip",
        ]
        self.pick(self.plan.files).preamble.append(self.pick(forms))

    def xfail(self):
        form = self.pick(
            ["", "", "strict=True", "raises=AssertionError", "run=False", "imperative", "passes"]
        )
        if form == "imperative":
            self.give("xfail", phases=["setup", "call", "call"])
        elif form == "passes":
            self.some_function().decorators.append("pytest.mark.xfail")
        else:
            function = self.give("fail", phases=["call"] * 3 + ["setup"] + ["teardown"] * (not form))
            in_call = function.in_unittest and "call" in function.acts and self.sometimes(0.5)
            function.decorators.append(
                "unittest.expectedFailure" if in_call else f"pytest.mark.xfail({form})"
            )

    def unmet_xfail(self):
        if self.sometimes(0.5):
            self.give("error").decorators.append("pytest.mark.xfail(raises=AssertionError)")
        else:
            function = self.some_function()
            by_unittest = function.in_unittest and self.sometimes(0.5)
            function.decorators.append(
                "unittest.expectedFailure" if by_unittest else "pytest.mark.xfail(strict=True)"
            )

    # Failures and exits

    def failure(self):
        self.give(self.pick([*FAILURES, "sys.exit 0", "sys.exit 2"]))

    def crash(self):
        self.give(self.pick(CRASHES)).decorators.extend(["pytest.mark.xfail"] * self.sometimes(0.2))

    def stop(self):
        # Which fixtures are torn down where is not comparable once the runs stop at different tests.
        if not {"failing_teardown", "failing_unittest_method"}.intersection(self.plan.features):
            self.give(self.pick(["pytest.exit", "pytest.exit 0", "pytest.exit 4"]), phases=["setup", "call"])

    def exit_handler(self, steps):
        step = f"atexit {self.pick(steps)}"
        if self.sometimes(0.5):
            self.give(step, phases=["call"])
        else:
            self.plan.hooks["atexit"] = f"trouble.take({step!r})"

    def harmless_exit_handler(self):
        self.exit_handler(["pass", "error"])  # Python only prints the exception

    def crashing_exit_handler(self):
        self.exit_handler(["os._exit 3", "signal SIGSEGV", "signal SIGABRT"])

    def collection_error(self):
        file = self.pick(self.plan.files)
        file.preamble.append(self.pick(["import a_missing_module", "def broken(:", "trouble.take('error')"]))
        return file

    def patch(self, function=None):
        function, name = function or self.some_function(), self.pick(list(PATCHES))
        for_good = function.in_unittest or self.sometimes(0.4)
        function.patches.append(f"trouble.patch({name!r}{'' if for_good else ', monkeypatch.setattr'})")

    def patched_failure(self):
        self.patch(self.give(self.pick(FAILURES), phases=["call", "call", "teardown"]))

    # Excuses

    def known_failure(self):
        function = self.give(self.pick([*FAILURES, *FAILURES, "pass", self.pick(CRASHES)]))
        holder = function.node_id.rpartition("::")[0]
        self.plan.known_failures.append(holder if self.sometimes(0.25) else function.node_id)

    def known_collection_error(self):
        self.plan.known_failures.append(self.collection_error().path)

    def allow_retry(self, function, rerun_filter=""):
        if not self.retries_by_plugin:
            self.plan.retries = self.plan.retries or self.pick([1, 1, 2])
            return
        self.load("rerunfailures", "pytest_rerunfailures")
        if not rerun_filter and self.sometimes(0.3):
            self.plan.options.append("--reruns=1")
        elif not function.has("flaky"):
            function.decorators.append(f"pytest.mark.flaky(reruns={self.pick([1, 1, 2])}, {rerun_filter})")

    def flaky(self):
        rerun_filter = self.pick([text for text, (allowed, _) in RERUN_FILTERS.items() if allowed])
        crashes = not self.retries_by_plugin and self.sometimes(0.3)
        first = self.pick(CRASHES) if crashes else RERUN_FILTERS[rerun_filter][0]
        self.allow_retry(self.give(first, "pass"), rerun_filter)

    def refused_retry(self):
        rerun_filter = self.pick([text for text, (_, refused) in RERUN_FILTERS.items() if refused])
        self.allow_retry(self.give(RERUN_FILTERS[rerun_filter][1], "pass"), rerun_filter)

    def failed_retry(self):
        later = self.pick([["fail"], ["error", "pass"], ["skip"], ["skip"], ["xfail"]])
        self.allow_retry(self.give("fail", *later, phases=["call", "call", "setup"]))

    def fail_on_flaky(self):
        self.flaky()
        self.plan.options += ["--fail-on-flaky"] * self.retries_by_plugin

    # Hooks

    def failing_session_hook(self):
        status = f"session.exitstatus = {self.pick([1, 1, 3, 42])}"
        signature, statement = self.pick(
            [
                ("sessionfinish(session)", status),
                ("sessionfinish(session)", f"if session.exitstatus == 0: {status}"),
                ("sessionfinish(session, exitstatus)", f"if exitstatus == 0: {status}"),
                ("sessionfinish(session)", "trouble.take('error')"),
                ("unconfigure(config)", "trouble.take('error')"),
            ]
        )
        self.plan.hooks[signature.partition("(")[0]] = (
            f"def pytest_{signature}:\n    trouble.note('session fault')\n    {statement}"
        )

    def modified_items(self):
        name = self.some_function().name
        deselect = [
            f"dropped = [item for item in items if item.originalname == {name!r}]",
            "config.hook.pytest_deselected(items=dropped)",
            "items[:] = [item for item in items if item not in dropped]",
        ]
        body = self.pick([["items.reverse()"], ["items.sort(key=lambda i: i.originalname[::-1])"], deselect])
        head = "def pytest_collection_modifyitems(config, items):"
        self.plan.hooks["modifyitems"] = "\n    ".join([head, *body])

    def wrap_reports(self, step):
        self.give(step, phases=["call"])
        self.plan.hooks["makereport"] = REPORT_WRAPPER

    def report_made_a_skip(self):
        self.wrap_reports("unsupported")

    def report_made_a_failure(self):
        self.wrap_reports("leak")

    # Order

    def no_spreading(self):
        self.plan.spread = False

    def order(self):
        if self.plan.ordered or len(self.plan.functions) < 2:
            return
        self.load("pytest_order", "pytest_order.plugin")
        chosen = self.chance.sample(self.plan.functions, min(len(self.plan.functions), self.pick([2, 3, 4])))
        self.plan.ordered = [function.node_id for function in chosen]
        for index, function in zip([0, -1, 1, 2], chosen, strict=False):
            function.decorators.append(f"pytest.mark.order({index})")

    def dependency(self):
        functions = [f for f in self.plan.functions if not f.has("mark.dependency")]
        # A name that several tests share means whichever ran last.
        single = [f for f in functions[:-1] if len(f.counts) < 2 and not f.has_parameters]
        if not single:
            return
        self.load("dependency", "pytest_dependency")
        needed = self.pick([f for f in single if f.acts] * 2 + single)
        needed.decorators.append(f"pytest.mark.dependency(name={needed.name!r})")
        for dependent in functions[functions.index(needed) + 1 :][: self.pick([1, 2, 3])]:
            scope = "module" if dependent.is_within(needed.node_id.partition("::")[0]) else "session"
            dependent.decorators.append(f"pytest.mark.dependency(depends=[{needed.name!r}], scope={scope!r})")


REPORT_WRAPPER = """\
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    leaked, trouble.Now.leaked = trouble.Now.leaked, False
    if leaked and report.passed and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", "the test leaked"
    if report.failed and call.excinfo and call.excinfo.errisinstance(NotImplementedError):
        report.outcome, report.longrepr = "skipped", (str(item.path), 1, "unsupported")"""


def _weighted(**weights):
    return [getattr(Generator, name) for name, weight in weights.items() for _ in range(weight)]


HARMLESS = _weighted(
    sound_fixture=3,
    skipping_fixture=1,
    skip=3,
    skipped_file=1,
    xfail=6,
    harmless_exit_handler=1,
    patch=4,
    known_failure=5,
    known_collection_error=1,
    flaky=4,
    modified_items=2,
    report_made_a_skip=1,
    no_spreading=2,
    order=2,
    dependency=3,
)
HARMFUL = _weighted(
    failing_setup=2,
    failing_teardown=6,
    failing_unittest_method=2,
    unmet_xfail=2,
    failure=2,
    crash=2,
    stop=1,
    crashing_exit_handler=2,
    collection_error=1,
    patched_failure=2,
    refused_retry=2,
    failed_retry=2,
    fail_on_flaky=2,
    failing_session_hook=4,
    report_made_a_failure=1,
)
