"""Writes a plan as the files of a project."""

from pathlib import Path
from textwrap import indent

IMPORTS = "import unittest\n\nimport pytest\nimport trouble"
TRACKING = """\
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item):
    trouble.Now.test, trouble.Now.in_setup = item.nodeid, True
    trouble.note("start")
    try:
        return (yield)
    finally:
        trouble.Now.in_setup = False


@pytest.fixture(autouse=True)
def _place(rank, world_size):
    trouble.Now.rank, trouble.Now.world_size = rank, world_size"""


def write_project(project, plan):
    for name in ("trouble.py", "reference_plugin.py"):
        project.write(name, Path(__file__).with_name(name).read_text())
    options = [*(f"-p {name}" for name in plan.plugins.values()), *plan.options]
    project.write("pytest.ini", f"[pytest]\naddopts = {' '.join(options)}\n")
    conftests = dict(plan.conftests)
    conftests["conftest.py"] = [TRACKING, *plan.hooks.values(), *conftests.get("conftest.py", [])]
    for path, blocks in conftests.items():
        project.write(path, _module(blocks))
    project.write("tests/__init__.py", "")
    for file in plan.files:
        project.write(Path(file.path).with_name("__init__.py"), "")
        own_fixtures = [_own_fixture(function) for function in file.functions if _has_own_fixture(function)]
        project.write(file.path, _module([*file.preamble, *own_fixtures, *map(_group, file.groups)]))
    suite = {"pytest": "tests", "timeout": 30, "spread": plan.spread, "retries": plan.retries}
    suite["find-culprits"] = False  # its reruns would be taken for the tests' own in the journal
    suite |= {"nproc": plan.nproc} if plan.nproc else {}
    project.configure(plan.devices, {"known-failures": {"cpu": plan.known_failures}}, generated=suite)


def _module(blocks):
    return "\n\n\n".join([IMPORTS, *blocks]) + "\n"


def _definition(decorators, head, parts, separator="\n"):
    return "".join(f"@{text}\n" for text in decorators) + f"{head}:\n" + indent(separator.join(parts), "    ")


def _act(function, phase):
    act = function.acts.get(phase)
    return [f"trouble.act({', '.join(map(repr, act.steps))}, rank={act.rank})"] if act else []


def _has_own_fixture(function):
    return "setup" in function.acts or "teardown" in function.acts


def _own_fixture(function):
    statements = [*_act(function, "setup"), "yield", *_act(function, "teardown")]
    return _definition(["pytest.fixture"], f"def for_{function.name}()", statements)


def _function(function, is_method):
    # The first decorator's fixture is set up last: a fault on one rank must not hide one on all.
    decorators = [f"pytest.mark.usefixtures('for_{function.name}')"] * _has_own_fixture(function)
    decorators += [f"pytest.mark.nproc({', '.join(map(str, function.counts))})"] * bool(function.counts)
    arguments = ["self"] * is_method + ["value"] * function.has("parametrize")
    arguments += ["monkeypatch"] * any("monkeypatch" in patch for patch in function.patches)
    statements = [*function.patches, *_act(function, "call")] or ["pass"]
    head = f"def {function.name}({', '.join(arguments)})"
    return _definition(decorators + function.decorators, head, statements)


def _group(group):
    functions = [_function(function, bool(group.name)) for function in group.functions]
    if not group.name:
        return "\n\n\n".join(functions)
    methods = [
        _definition(["classmethod"] * name.endswith("Class"), f"def {name}(self)", [statement])
        for name, statement in group.methods.items()
    ]
    head = f"class {group.name}" + "(unittest.TestCase)" * group.is_unittest
    return _definition(group.decorators, head, methods + functions, "\n\n")
