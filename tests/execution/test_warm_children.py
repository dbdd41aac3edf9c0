"""The tests' own Python children start warm, and cannot tell."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.tools import OTHER_PYTHONS

SAMPLES = Path(__file__).parents[1] / "support" / "children"
# For a sample's tests. `child` returns what a program has printed, and whether it started warm.
CHILD = """
def child(code, *arguments, first="", env=(), **options):
    warm = "print('libtorch' in open('/proc/self/maps').read())"
    Path("child.py").write_text(f"{first}\\n{code}\\ndef uses():\\n    import torch\\n{warm}")
    command = [sys.executable, str(Path("child.py").absolute()), *arguments]
    done = subprocess.run(command, env=os.environ | dict(env), stdout=subprocess.PIPE, text=True, **options)
    assert done.returncode == 0
    return done.stdout.split()[:-1], done.stdout.split()[-1] == "True"
"""


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_warm_children_are_like_cold_ones(project, python):
    shutil.copy(SAMPLES / "probe.py", project.path)
    shutil.copy(SAMPLES / "starting.py", project.path / "test_it.py")
    project.write("conftest.py", "import torch")
    project.write("runs", f"#!{python}\nimport probe\nprobe.main()").chmod(0o755)
    project.write("sub/empty", "")
    seen = {}
    for warm in (True, False):
        folder = project.write(f"seen-{warm}/.keep", "").parent
        project.configure(
            1,
            it={
                "pytest": "test_it.py",
                "nproc": 1,
                "warm": warm,
                "timeout": 60,
                "env": {"SEEN": str(folder)},
            },
        )
        run = project.run("--python", python)
        assert (run.code, run.result.faults) == (0, [])
        seen[warm] = {path.name: json.loads(path.read_text()) for path in folder.glob("test_*")}
        assert {name for name, values in seen[warm].items() if values.pop("warm") != warm} == set()
    assert len(seen[True]) > 30
    for name, values in seen[False].items():
        assert (name, seen[True][name]) == (name, values)


def test_a_library_is_imported_once_unless_its_import_would_differ(project):
    def library(name, code):
        # Only a process that imports it afresh has its own id here.
        project.write(f"site-packages/{name}.py", f"import posix\nfresh = posix.getpid()\n{code}")

    library(
        "plain", "import os, random; own = random.Random(); os.environ['SET'] = 'by-plain'; print('hello')"
    )
    library("patches", "import torch; torch.set_default_dtype(torch.float64)")
    library("variable", "import os; value = os.environ.get('VALUE')")
    library("folder", "import os; value = os.getcwd()")
    library("arguments", "import sys; value = sys.argv[1]")
    library("settings", "value = open('settings.txt').read()")
    library(
        "thread", "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    library("unique", "import uuid; value = uuid.uuid4()")
    library("seeds", "import random; random.seed(1)")
    library("writes", "open('imports.txt', 'a').write('x')")
    library("early", "import os; os.environ['TORCH_DISTRIBUTED_DEBUG'] = 'DETAIL'")
    library(
        "optional",
        "import os, importlib.util\nhas_module = bool(importlib.util.find_spec('extra'))\n"
        "has_file = os.path.exists('flag')",
    )
    project.write(
        "sees_compiler.py",
        """
        import sys, torch
        def show():
            plugins, safe = torch.distributed.Backend._plugins, torch.serialization.get_safe_globals()
            has_operator = hasattr(torch.ops.inductor, "accumulate_grad_")
            print(f"{'_dynamo' in vars(torch)},{len(safe)},{len(plugins)},{has_operator}")
        show()
        opened = []
        sys.addaudithook(lambda event, values: event == "open" and opened.append(values[0]))
        import torch._dynamo
        show()
        print(bool(opened))
        """,
    )
    project.write("own.py", "import os; pid = os.getpid()")
    project.tests(
        CHILD
        + """
DEBUG = "TORCH_DISTRIBUTED_DEBUG"

def is_reused(name):
    return child(f"import os, {name}; print({name}.fresh != os.getpid())")[0][-1] == "True"

def test_reused_with_its_effects():
    runs = [child("import os, plain; print(os.environ['SET'], plain.own.random())") for _ in range(2)]
    assert [(out[:2], warm) for out, warm in runs] == [(["hello", "by-plain"], True)] * 2
    assert runs[0] != runs[1] and is_reused("plain")

def test_only_for_those_that_import_it():
    assert child("import patches, torch; print(torch.get_default_dtype())")[0] == ["torch.float64"]
    code = "import sys, torch; print(torch.get_default_dtype(), 'patches' in sys.modules); import patches"
    assert child(code) == (["torch.float32", "False"], True)

def test_inputs(tmp_path):
    for text in "aba":
        Path("settings.txt").write_text(text)
        (tmp_path / text).mkdir(exist_ok=True)
        assert child("import variable; print(variable.value)", env={"VALUE": text}) == ([text], True)
        assert child("import arguments; print(arguments.value)", text) == ([text], True)
        assert child("import settings; print(settings.value)") == ([text], True)
        assert child("import folder; print(folder.value[-1])", cwd=tmp_path / text) == ([text], True)

def test_what_each_must_do_itself():
    assert not any(map(is_reused, ["thread", "unique", "seeds", "writes", "writes"]))
    assert Path("imports.txt").read_text() == "xx"
    assert child("import os, own; print(own.pid == os.getpid())") == (["True"], True)

def test_random_state_and_threads():
    code = "import random, numpy, torch; print(random.random(), numpy.random.rand(), torch.rand(1).item())"
    assert len({*child(code)[0], *child(code)[0]}) == 6
    assert child("import torch; print(torch.get_num_threads())", env={"OMP_NUM_THREADS": "2"})[0] == ["2"]

@pytest.mark.parametrize("first", ["import os; os.environ[%r] = 'DETAIL'" % DEBUG, "import early"])
def test_variable_before_torch(first):
    code = "import torch.distributed as d; print(d.get_debug_level().name)"
    assert child(code, first=first)[0] == ["DETAIL"]

def test_shadowed_and_changed():
    Path("plain.py").write_text("print('own')")
    assert child("import plain")[0] == ["own"]
    Path("plain.py").unlink()
    with open("site-packages/plain.py", "a") as file:
        file.write("\\nprint('edited')")
    assert child("import plain")[0] == ["hello", "edited"]

def test_optional_dependencies(tmp_path):
    code = "import optional; print(optional.has_module, optional.has_file)"
    assert child(code)[0] == ["False", "False"]
    Path("flag").touch()
    assert child(code)[0] == ["False", "True"]
    (tmp_path / "extra.py").touch()
    assert child(code, env={"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path}"})[0] == ["True", "True"]

def test_the_compiler_is_learned_and_stays_out_of_sight():
    code = Path("sees_compiler.py").read_text()
    first, second = child(code)[0], child(code)[0]
    assert (first[:-1], first[-1]) == (second[:-1], "True") and second[-1] == "False"
    assert first[0] != first[1]
"""
    )
    env = {"PYTHONPATH": str(project.path / "site-packages")}
    project.configure(1, it={"pytest": "test_it.py", "nproc": 1, "env": env, "find-culprits": False})
    run = project.run()
    assert (run.code, run.result.faults) == (0, [])


def test_what_shows_only_at_run_time_reruns_the_test_cold(project):
    project.tests(
        CHILD
        + """
def test_late():
    code = "def main():\\n os.putenv and os.environ.update({'TORCH_' + 'DISTRIBUTED_DEBUG': 'INFO'})\\n"
    code += " import torch.distributed as d; print(d.get_debug_level().name)\\nmain()"
    assert child(code, first="import os")[0] == ["INFO"]

def test_memory():
    import resource
    child("data = b'x' * 2**27")
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 2**17
"""
    )
    project.configure(
        1, **{name: {"pytest": f"test_it.py -k {name}", "nproc": 1} for name in ("late", "memory")}
    )
    run = project.run()
    assert run.outcomes == {"test_late": "passed", "test_memory": "passed"}
    late, memory = sorted(fault.cause for fault in run.result.faults)
    assert "changes TORCH_DISTRIBUTED_DEBUG before it imports torch" in late
    assert "measures the resources of a child" in memory


def test_launchers_in_a_command_start_warm_and_coverage_sees_every_child(project):
    project.script(
        """
        dist.init_process_group("gloo")
        dist.barrier()
        Path(f"{sys.argv[1]}-{rank}").write_text(str(sys._getframe().f_back is not None))
        dist.destroy_process_group()
        """
    )
    project.write("measured.py", "def f():\n    import torch\nprint(1)")
    project.write("coverage.ini", "[run]\ninclude = measured.py")
    lines = [
        "torchrun script.py first",
        "torchrun script.py second",
        "COVERAGE_PROCESS_START=coverage.ini python measured.py",
        "python -c 'import os, torch; print(os.getpid())' > pid & wait; test $! = $(cat pid)",
        "coverage report --format=total > covered",
    ]
    project.configure(it={"run": "\n".join(lines), "nproc": 2})
    assert project.run().code == 0
    names = ["first-0", "first-1", "second-0", "second-1", "covered"]
    assert [(project.path / name).read_text().strip() for name in names] == [*["True"] * 4, "67"]


def test_later_gangs_have_the_modules_of_torch_that_earlier_ones_imported(project):
    project.script(
        """
        was_visible = "torch._functorch.python_key" in sys.modules
        opened = []
        sys.addaudithook(lambda event, values: event == "open" and opened.append(values[0]))
        import torch._functorch.python_key
        assert not was_visible
        if any("python_key" in str(path) for path in opened):
            time.sleep(0.2)
        else:
            Path("preloaded").touch()
        """
    )
    late = "import os; os.environ['TORCH_' + 'LOGS'] = 'dynamo'; import torch"
    project.write("conftest.py", f"def pytest_sessionfinish():\n    {late}")
    project.write("test_it.py", "def test_it(): pass")
    suites = {f"s{n}": {"script": "script.py", "nproc": 1} for n in range(12)}
    project.configure(1, **suites, late={"pytest": "test_it.py", "nproc": 1})
    run = project.run()
    assert (project.path / "preloaded").exists()
    (failed,) = [case for case in run.result.cases if case.failures]
    assert "too late to start it cold" in failed.failures[0].message
