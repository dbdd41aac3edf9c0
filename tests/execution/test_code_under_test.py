"""A test imports what it would under `python -m pytest` or `torchrun`, warm or cold."""

from pathlib import Path

import typing_extensions
from support.suites import outcomes_by_suite, pytest_in, red_suites

# torch imports this module, so the zygote has the installed copy.
CHECKOUT = Path(typing_extensions.__file__).read_text() + "\nIS_CHECKOUT = True\n"
CHECK = "import typing_extensions; assert typing_extensions.IS_CHECKOUT"
TEST = f"def test_it(): {CHECK}"
INSERT = "import sys; sys.path.insert(0, 'lib')"
SCRIPT = {"script": "main.py", "nproc": 1}
# Each suite's config, the folder of its copy, and its other files.
SHADOWED = {
    "cwd": (pytest_in(".", "tests", nproc=1), ".", {"tests/test_it.py": TEST}),
    "cold": (pytest_in(".", "tests", nproc=1, warm=False), ".", {"tests/test_it.py": TEST}),
    "pythonpath": (pytest_in(".", "-o pythonpath=src", nproc=1), "src", {"test_it.py": TEST}),
    "rootdir": (pytest_in(".", nproc=1), "pkg", {"pkg/tests/__init__.py": "", "pkg/tests/test_it.py": TEST}),
    "conftest": (pytest_in(".", nproc=1), "lib", {"conftest.py": INSERT, "test_it.py": TEST}),
    "in-test": (pytest_in(".", nproc=1), "lib", {"test_it.py": f"def test_it(): {INSERT}; {CHECK}"}),
    "beside-script": ({**SCRIPT, "script": "tools/main.py"}, "tools", {"tools/main.py": CHECK}),
    "module": ({**SCRIPT, "script": "-m tools.main"}, ".", {"tools/main.py": CHECK}),
    "in-script": (SCRIPT, "lib", {"main.py": f"{INSERT}; {CHECK}"}),
    "briefly": (SCRIPT, "lib", {"main.py": f"{INSERT}; {CHECK}; del sys.path[0]"}),
    "briefly-by-slice": (
        pytest_in(".", nproc=1),
        "lib",
        {"test_it.py": f"import sys; sys.path[:0] = ['lib']; {CHECK}; sys.path.pop(0)\ndef test_it(): ..."},
    ),
    # Python does not look in a script's working directory, nor past the installed copy.
    "not-cwd": ({**SCRIPT, "script": "tools/main.py"}, ".", {"tools/main.py": CHECK}),
    "not-appended": (SCRIPT, "lib", {"main.py": f"import sys; sys.path.append('lib'); {CHECK}"}),
}


def test_a_checkout_takes_the_place_of_a_module_that_the_zygote_has_imported(project):
    for suite, (_, folder, files) in SHADOWED.items():
        for name, text in {f"{folder}/typing_extensions.py": CHECKOUT, **files}.items():
            project.write(f"{suite}/{name}", text)
    project.configure(**{name: each[0] | {"working-directory": name} for name, each in SHADOWED.items()})
    run = project.run(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})  # a plugin might import the module first
    assert {suite: list(found.values()) for suite, found in outcomes_by_suite(run).items()} == {
        suite: ["failed" if suite.startswith("not-") else "passed"] for suite in SHADOWED
    }
    assert all("IS_CHECKOUT" in text for text in red_suites(run).values())


def test_a_checkout_of_the_backends_own_extension_is_what_its_ranks_use(project):
    host = project.simulate("npu", 1)
    installed = (host.directory / "site/torch_npu/__init__.py").read_text()
    project.write("torch_npu/__init__.py", f"{installed}\ndef fused_add(x): return x + 3\n")
    project.tests(
        """
        import torch_npu

        @pytest.mark.nproc(1)
        def test_new_operator(device):
            assert device.type == "npu"
            assert torch_npu.fused_add(torch.ones(1, device=device)).item() == 4
        """,
        "test/test_it.py",
    )
    project.configure(1, unit=pytest_in(".", "test"))
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_new_operator": "passed"})


def test_relative_and_empty_entries_of_pythonpath_start_from_the_suites_folder(project):
    for name in ("app/here.py", "app/lib/below.py", "common/beside.py"):
        project.write(name, "")
    for name in ("here.py", "lib/below.py"):
        project.write(name, "raise ImportError('this is the workspace')")
    imports = "import os; os.chdir('/'); import here, below, beside"
    project.write("app/tools/main.py", imports)
    project.write("app/tests/test_it.py", f"def test_it(): {imports}")
    kinds = {"script": {"script": "tools/main.py", "working-directory": "app"}, "pytest": pytest_in("app")}
    suites = {
        f"{kind}-{warm}": {**config, "nproc": 1, "warm": warm}
        for kind, config in kinds.items()
        for warm in (True, False)
    }
    project.configure(**suites)
    run = project.run(env={"PYTHONPATH": "lib::../common"})
    assert [case.outcome.value for case in run.result.cases] == ["passed"] * 4
