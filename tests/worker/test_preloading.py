"""What may be preloaded for a program, and which template serves it."""

import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.worker.process.children.catalog import Build, Catalog, Template
from accelci.worker.process.children.program import Program, Reader
from accelci.worker.process.children.request import Request
from accelci.worker.process.preloading.extending import Verdict
from accelci.worker.process.preloading.inputs import READ, WRITE, Access, Surroundings, first_difference

REQUEST = Request(1, ["python"], "python", [], [], [], False, {}, "/", [], 0, True, [], [], 0)
VARIABLES = st.dictionaries(st.sampled_from("ABC"), st.sampled_from("xy"))


@pytest.fixture
def read(tmp_path):
    files = {
        "site-packages/torch/__init__.py": "",
        "site-packages/lib/__init__.py": "import torch\nimport other\nsetup()",
        "site-packages/other.py": "",
        "own/__init__.py": '"""Doc."""\nfrom . import part',
        "own/part.py": "import other",
        "busy.py": "import other\nother.patch()",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def read(code, unshared=()):
        standard = [entry for entry in sys.path if entry.startswith(str(Path(sys.base_prefix, "lib")))]
        program = Program([str(tmp_path), *standard[:3], str(tmp_path / "site-packages")], {"A": "x"}, [])
        Reader(program, unshared).read(code=code)
        return program

    return read


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("import os, math, torch\nfrom lib.sub import name", "torch lib lib.sub lib.sub:name"),
        ("import own, lib", "other lib"),
        ("import busy, lib", "other"),
        ("import torch\ntorch.manual_seed(0)\nimport lib", "torch"),
        ("import torch\ntorch.flag = 1\nimport lib", "torch"),
        ("import torch\nif flag:\n    import lib", "torch"),
        (
            "import torch\nN = 3\ndef f(): pass\nif not torch.ok():\n    raise SystemExit\nimport lib",
            "torch lib",
        ),
        ("import os, torch\nos.environ['A'] = 'x'\nimport lib", "torch lib"),
        ("import os, torch\nos.environ['A'] = 'y'\nimport lib", "torch"),
        ("import nowhere, torch", ""),
    ],
)
def test_only_the_imports_before_anything_else_are_steps(read, code, steps):
    assert read(code).steps == steps.split()


def test_variables_before_the_first_library_are_followed_or_mean_a_cold_start(read):
    program = read("import os\nos.environ['B'] = 'y'\nos.environ.setdefault('A', 'z')\nimport torch")
    assert (program.env, program.steps, program.is_unclear) == ({"A": "x", "B": "y"}, ["torch"], False)
    assert read("import os\nos.environ['B'] = str(1)\nimport torch").is_unclear
    assert read("import torch(").is_unclear
    assert not read("import json").may_use_torch


def test_a_library_that_each_child_imports_is_followed_like_the_projects_files(read):
    assert read("import lib, own", unshared={"lib"}).steps == ["torch", "other"]


@given(st.text())
def test_any_source_can_be_read(code):
    program = Program([], {}, [])
    Reader(program, ()).read(code=code)
    assert program.steps == []


@given(
    st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from([None, "x", "y", READ]))), VARIABLES, VARIABLES
)
def test_imports_are_reused_exactly_where_they_would_read_the_same(actions, first, second):
    def record(env):
        accesses = []
        for name, value in actions:
            if value != READ:
                env = env | {name: value}
            accesses.append(Access("module", READ if value == READ else WRITE, name, env.get(name)))
        return accesses

    differs = first_difference(record(first), Surroundings(second, "/", []))
    assert bool(differs) == (record(first) != record(second))


def catalog_with(steps=(), reads=()):
    catalog = Catalog()
    root = Template(["python"], [], frozenset({"torch"}))
    accesses = [Access(steps[-1], READ, name, "x") for name in reads]
    own = Template(["python"], accesses, frozenset({"torch", *steps}), root, steps=steps, occasion="first")
    catalog.add(root)
    catalog.add(own)
    return catalog, root, own


def choose(catalog, steps, env=(), learned=()):
    return catalog.choose(REQUEST, Program([], dict(env), [], steps.split()), learned, may_build=True)


def test_a_template_serves_only_programs_that_begin_with_its_libraries():
    catalog, root, own = catalog_with(("a", "b"))
    assert choose(catalog, "torch a b") is own
    assert choose(catalog, "a b c") == Build(own, ("a", "b", "c"), is_own=True)
    assert choose(catalog, "torch") is root
    assert [choose(catalog, steps).parent for steps in ("a", "b a", "c a b")] == [root] * 3


def test_a_failed_build_is_not_tried_again_and_affects_no_other_program():
    catalog, root, _ = catalog_with(("a",))
    catalog.note_failure(choose(catalog, "early torch"), "torch", Verdict.DIFFERS)
    assert (choose(catalog, "early torch a"), choose(catalog, "torch")) == (None, root)
    learned = ["torch.x", "torch.y", "torch.z"]
    catalog.note_failure(choose(catalog, "torch", learned=learned), "torch.y", Verdict.REFUSED)
    assert choose(catalog, "torch", learned=learned) == Build(root, ("torch.x",))


def test_a_module_whose_input_changes_with_each_test_is_no_longer_shared():
    catalog, _, _ = catalog_with(("a", "b"), reads=["A"])
    program = Program([], {"A": "y"}, [], ["a", "b"])
    assert not catalog.note_volatile(REQUEST, program, "first")  # as for another rank of the same launch
    assert catalog.note_volatile(REQUEST, program, "second")
    assert catalog.unshared == {"b"}
