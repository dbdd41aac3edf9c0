import json
import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

ALL_REDUCE = """
    dist.init_process_group("gloo")
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == int(os.environ["WORLD_SIZE"])
    dist.destroy_process_group()
    print("summed on rank", rank)
"""


def test_a_script_runs_on_each_pinned_count_and_leaves_results_junit_and_logs(project):
    project.script(ALL_REDUCE)
    project.configure(4, sums={"script": "script.py", "nproc": [1, 3]})
    run = project.run()
    assert run.code == 0
    attempts = sorted((case.attempts[0] for case in run.result.cases), key=lambda a: a.world_size)
    assert [(a.world_size, len(a.devices)) for a in attempts] == [(1, 1), (3, 3)]
    names = {case.get("name") for case in ElementTree.parse(project.out / "junit.xml").iter("testcase")}
    assert names == {"sums[nproc1]", "sums[nproc3]"}
    logs = sorted((project.out / name).read_text().splitlines()[-1] for name in run.result.logs)
    assert logs == ["summed on rank 0", "summed on rank 0", "summed on rank 1", "summed on rank 2"]
    assert run.result.software["torch"]


OBSERVER = """
    import atexit, json, random, threading, numpy
    import sibling

    seen = {
        "name": __name__, "argv": sys.argv[1:], "file": Path(__file__).name, "path": sys.path[0],
        "main": sys.modules["__main__"].__dict__ is globals(), "pytest": "pytest" in sys.modules,
        "env": {k: v for k, v in os.environ.items() if k.endswith(("RANK", "WORLD_SIZE")) or k == "MINE"},
    }
    draws = [random.random(), numpy.random.rand(), torch.rand(1).item()]
    Path(f"{sys.argv[1]}-draws-{rank}").write_text(json.dumps(draws))
    never_closed = open(f"{sys.argv[1]}-{rank}", "w")
    never_closed.write(json.dumps(seen, sort_keys=True) + "\\n")
    threading.Thread(target=lambda: (time.sleep(0.2), never_closed.write("thread\\n"))).start()
    atexit.register(never_closed.write, "atexit\\n")
"""


def test_a_warm_script_sees_what_torchrun_shows_it(project):
    project.script(OBSERVER, "tools/look.py")
    project.write("tools/sibling.py", "")
    project.configure(look={"script": "tools/look.py ours 'two words'", "nproc": 2, "env": {"MINE": "1"}})
    assert project.run().code == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    theirs = [*torchrun, "--rdzv-endpoint=127.0.0.1:0", "tools/look.py", "theirs", "two words"]
    subprocess.run(theirs, cwd=project.path, env=os.environ | {"MINE": "1"}, check=True)
    for rank in (0, 1):
        ours = (project.path / f"ours-{rank}").read_text()
        assert ours.replace('"ours"', '"theirs"') == (project.path / f"theirs-{rank}").read_text()
        assert ours.endswith("thread\natexit\n")
    first, second = (json.loads((project.path / f"ours-draws-{rank}").read_text()) for rank in (0, 1))
    assert all(a != b for a, b in zip(first, second, strict=True))


def test_modules_exit_codes_spawned_children_and_separate_environments(project):
    project.script("assert (__name__, sys.argv[1:]) == ('__main__', ['x'])", "pkg/mod.py")
    project.script("sys.exit(7 if rank else 0)", "exits.py")
    project.script("assert os.environ.get('FLAVOUR', 'none') == sys.argv[1]", "env.py")
    project.script("assert torch.get_num_threads() == 2", "threads.py")
    project.script(
        """
        def child(index):
            Path("spawned").touch()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(child)
        """,
        "spawns.py",
    )
    project.configure(
        module={"script": "-m pkg.mod x", "nproc": 2},
        exits={"script": "exits.py", "nproc": 2},
        sweet={"script": "env.py sweet", "nproc": 1, "env": {"FLAVOUR": "sweet"}},
        plain={"script": "env.py none", "nproc": 1},
        threads={"script": "threads.py", "nproc": 1, "env": {"OMP_NUM_THREADS": "2"}},
        spawns={"script": "spawns.py", "nproc": 1},
        missing={"script": "nowhere.py", "nproc": 1},
    )
    run = project.run()
    assert run.code == 1
    assert {name for name, outcome in run.outcomes.items() if outcome != "passed"} == {"exits", "missing"}
    (failure,) = run.case("exits").failures
    assert (failure.ranks, failure.message) == ((1,), "exited with code 7")
    assert "there is no script" in run.output
    assert (project.path / "spawned").exists()


def test_a_suites_variable_that_torch_reads_on_import_takes_effect(project):
    project.write(
        "stand_in/torch.py", "import os, random\nMOOD = os.getenv('MOOD')\ndefault_generator = random"
    )
    project.write("mood.py", "import sys, torch\nassert str(torch.MOOD) == sys.argv[1]")
    suites = {mood: {"script": f"mood.py {mood}", "nproc": 1, "env": {"MOOD": mood}} for mood in ("a", "b")}
    project.configure(
        top={"env": {"PYTHONPATH": "stand_in"}}, **suites, no={"script": "mood.py None", "nproc": 1}
    )
    assert project.run().code == 0


def test_warm_false_lets_a_script_come_before_torch(project):
    project.write("early.py", "import sys; assert 'torch' not in sys.modules")
    project.configure(early={"script": "early.py", "nproc": 2, "warm": False})
    assert project.run().code == 0


def test_a_bare_torchrun_gets_the_pinned_count_and_a_private_port(project):
    project.script(ALL_REDUCE + "    Path(f'ran-{rank}').write_text(os.environ['MASTER_PORT'])")
    project.configure(4, legacy={"run": "echo $MASTER_PORT > offered; torchrun script.py", "nproc": 2})
    assert project.run().code == 0
    ports = [path.read_text() for path in project.path.glob("ran-*")]
    assert ports == [(project.path / "offered").read_text().strip()] * 2


def test_a_shell_command_fails_on_any_line_and_in_a_pipeline(project):
    project.configure(lines={"run": "false\ntrue", "nproc": 1}, pipe={"run": "false | cat", "nproc": 1})
    assert project.run().outcomes == {"lines": "failed", "pipe": "failed"}


def test_simultaneous_runs_never_share_a_port_while_the_default_one_is_taken(project, tmp_path):
    project.script(ALL_REDUCE)
    project.configure(sums={"script": "script.py", "nproc": 2})
    with socket.socket() as default:
        default.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        default.bind(("127.0.0.1", 29500))
        default.listen()
        # With a lease directory each, they do not even queue for devices.
        runs = [
            project.start("run", "--out", f"out-{n}", env={"ACCELCI_LOCK_DIR": str(tmp_path / f"locks-{n}")})
            for n in range(8)
        ]
        assert [project.finish(run).code for run in runs] == [0] * 8


def test_a_suite_that_a_target_cannot_hold_is_shown_as_not_run(project):
    project.write(
        "accelci.yml",
        """
        targets:
          cpu: {runs-on: any, devices: 2}
          cuda: {runs-on: any, devices: 8}
        suites:
          wide: {run: "true", nproc: [2, 8]}
          theirs: {run: "true", nproc: 1, backends: cuda}
        """,
    )
    run = project.run()
    assert run.code == 0
    assert {(case.name, case.nproc, case.outcome.value, case.reason) for case in run.result.cases} == {
        ("wide", 2, "passed", ""),
        ("wide", 8, "not-run", "needs 8 devices; the target has 2"),
        ("theirs", 1, "not-run", "runs only on cuda"),
    }
    nothing = project.run("--suite", "theirs")
    assert (nothing.code, "no test ran" in nothing.output) == (1, True)
    assert ElementTree.parse(project.out / "junit.xml").getroot().get("errors") == "1"


def test_tests_get_no_credential_and_cannot_write_to_the_runners_files(project):
    project.configure(env={"run": "env > seen", "nproc": 1})
    names = ["GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", "INPUT_TOKEN", "GITHUB_ENV", "GITHUB_PATH"]
    assert project.run(env=dict.fromkeys(names, "hunter2") | {"HF_TOKEN": "named"}).code == 0
    seen = (project.path / "seen").read_text()
    assert "hunter2" not in seen
    assert "HF_TOKEN=named" in seen


def test_setup_runs_only_when_asked_and_its_exports_carry_over(project):
    setup = "echo preparing\nexport MADE=$ACCELCI_AXIS_TORCH"
    project.configure(top={"setup": setup}, check={"run": 'test "$MADE" = 2.8', "nproc": 1})
    assert project.run().code == 1
    run = project.run("--setup", "--job", '{"id": "cpu-2.8", "target": "cpu", "axes": {"torch": "2.8"}}')
    assert (run.code, run.result.job) == (0, "cpu-2.8")
    assert "preparing" in run.output


def test_setup_leaves_no_copy_of_the_secrets_on_disk(project):
    look = 'grep -rq "$SECRET" "$ACCELCI_SCRATCH/.." && exit 1; test -d "$ACCELCI_SCRATCH"'
    project.configure(top={"setup": "true"}, look={"run": look, "nproc": 1})
    assert project.run("--setup", env={"SECRET": "hunter2"}).code == 0


def test_a_failed_setup_is_the_changes_fault_and_stops_the_job(project):
    project.configure(top={"setup": "echo no such package; exit 4"}, never={"run": "touch ran", "nproc": 1})
    run = project.run("--setup")
    assert (run.code, run.outcomes) == (1, {"(setup)": "failed"})
    assert "no such package" in run.case("(setup)").attempts[0].output[0].text
    assert not (project.path / "ran").exists()


def test_a_commands_own_junit_files_give_a_row_per_test_but_stale_ones_do_not(project):
    cases = "<testcase classname='m' name='ok'/><testcase classname='m' name='bad'><failure/></testcase>"
    project.write("made.xml", f"<testsuite>{cases}</testsuite>")
    project.write("old/stale.xml", "<testsuite><testcase name='stale'/></testsuite>")
    project.configure(
        fresh={"run": "mkdir new; cp made.xml new", "nproc": 1, "junit": "new/*.xml"},
        idle={"run": "true", "nproc": 1, "junit": "old/*.xml"},
    )
    run = project.run()
    assert run.outcomes == {"fresh": "passed", "m::ok": "passed", "m::bad": "failed", "idle": "failed"}
    assert "--suite fresh --seed" in run.output


def test_a_suite_can_run_in_another_folder_and_still_name_the_failing_line(project):
    project.tests("def test_it():\n    assert not Path('test_it.py').exists()", "sub dir/test_it.py")
    project.configure(
        there={"pytest": "test_*.py --junitxml=own.xml", "nproc": 1, "working-directory": "sub dir"},
        nowhere={"run": "true", "nproc": 1, "working-directory": "gone"},
    )
    run = project.run()
    assert run.outcomes == {"test_it": "failed", "nowhere": "failed"}
    assert run.case("test_it").failures[0].path == "sub dir/test_it.py"
    assert (project.path / "sub dir/own.xml").exists()
    assert "cannot work in" in run.output


def test_retries_keep_every_attempt_and_a_late_pass_is_flaky(project):
    project.configure(
        flaky={"run": "test -e tried || { touch tried; exit 1; }", "nproc": 1, "retries": 2},
        broken={"run": "false", "nproc": 1, "retries": 1},
    )
    run = project.run()
    assert run.outcomes == {"flaky": "flaky", "broken": "failed"}
    assert [attempt.outcome.value for attempt in run.case("flaky").attempts] == ["failed", "passed"]
    assert len(run.case("broken").attempts) == 2
    assert project.run("--suite", "flaky").code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        (["--suite", "sumz"], 2, "Did you mean 'sums'?"),
        (["--target", "tpu"], 2, "no target 'tpu'"),
        (["--test", "tpyo.py"], 2, "No test matches tpyo.py"),
        (["--job", "{"], 2, "not a matrix entry"),
        (["--out", "accelci.yml"], 2, "is not a folder"),
        (["--python", "no-such-python"], 3, "was not found"),
        (["--python", "false"], 3, "ended while it was importing torch"),
    ],
)
def test_a_wrong_option_names_its_cause(project, arguments, code, advice):
    project.configure(sums={"script": "script.py", "nproc": 1})
    run = project.accelci("run", *arguments)
    assert (run.code, advice in run.output) == (code, True)


def test_a_second_run_replaces_its_own_files_and_no_others(project):
    project.configure(a={"run": "true", "nproc": 1}, b={"run": "true", "nproc": 1})
    project.run()
    notes = project.write("accelci-results/logs/notes.txt", "mine")
    project.configure(b={"run": "true", "nproc": 1})
    project.run()
    assert sorted(path.parent.name for path in project.out.rglob("*.log")) == ["b"]
    assert notes.read_text() == "mine"
