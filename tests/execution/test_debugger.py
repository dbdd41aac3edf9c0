"""Debuggers on ranks, driven through a pseudo-terminal."""

import os
import signal
import time

import pytest
from support.project import wait_until
from support.terminal import CTRL_A, CTRL_C, CTRL_D, UP, Terminal

from accelci.results import FailureKind

STOPS_ON_RANK_1 = """
    @pytest.mark.nproc(2)
    def test_sum(rank):
        total = torch.ones(1)
        secret = 41 + rank
        print("about to stop")
        if rank == 1:
            breakpoint()
        dist.all_reduce(total)
        assert total.item() == 2
    """


def run_on_terminal(project, *args, **options):
    return Terminal(project, "run", "--target", "cpu", *args, **options)


@pytest.mark.parametrize("warm", [True, False])
def test_a_breakpoint_on_rank_1_prints_a_variable_continues_and_passes(project, warm):
    project.tests(STOPS_ON_RANK_1)
    project.configure(tests={"pytest": "", "warm": warm})
    terminal = run_on_terminal(project)
    terminal.expect(r"Debugger: test_it.py::test_sum rank 1\n\[test_sum rank 1\] about to stop")
    for keys, answer in [("p secret", 42), (f"{UP} + 1", 43), (f"secret * 2{CTRL_A}p ", 84)]:
        terminal.prompt("test_sum rank 1")
        terminal.type(f"{keys}\r")
        terminal.expect(f"\n{answer}\n")
    terminal.type("c\r")
    run = terminal.finish()
    assert (run.code, run.outcomes) == (0, {"test_sum": "passed"})


def test_limits_wait_for_a_debugger_and_apply_again_afterwards(project):
    project.tests(
        """
        @pytest.mark.nproc(2)
        @pytest.mark.timeout(4)
        def test_paused():
            dist.breakpoint(1)

        @pytest.mark.nproc(2)
        def test_hangs_afterwards(rank):
            if rank:
                breakpoint()
            time.sleep(600)

        @pytest.mark.nproc(2)
        def test_peer_has_failed(rank, shared_tmp_path):
            if rank:
                breakpoint()
            while not (shared_tmp_path / "go").exists():
                time.sleep(0.01)
            assert rank == 1
        """
    )
    project.configure(tests={"pytest": "", "timeout": project.idle(2)})
    terminal = run_on_terminal(project, "--in-order", "--test", "test_it.py")
    for _ in range(3):
        name = terminal.prompt(r"\w+ rank 1").split()[0]
        if name == "test_peer_has_failed":
            terminal.type("(shared_tmp_path / 'go').touch()\r")
            terminal.prompt(r"\w+ rank 1")
        time.sleep({"test_paused": 7, "test_peer_has_failed": 2}.get(name, 0))
        terminal.type("p 6 * 7\r")
        terminal.expect("\n42\n.*Pdb")
        terminal.type("c\r")
    run = terminal.finish()
    assert run.outcomes == {
        "test_paused": "passed",
        "test_hangs_afterwards": "timed-out",
        "test_peer_has_failed": "failed",
    }
    assert run.case("test_paused").duration < 7


def test_ranks_and_gangs_take_turns_and_other_output_waits(project):
    project.script("breakpoint()\nprint('after', rank)")
    project.tests("def test_alone():\n    import pdb; pdb.set_trace()\n    assert True")
    project.configure(
        3,
        steps={"script": "script.py", "nproc": 2},
        tests={"pytest": "", "nproc": 1},
    )
    terminal, seen = run_on_terminal(project, "--", "-s"), set()
    for _ in range(3):
        seen.add(label := terminal.prompt(r"steps rank \d|test_alone"))
        terminal.type("p 6 * 7\r")
        assert terminal.expect(r"(?s)(.*?)\n42\n")[1] == "p 6 * 7"
        assert terminal.prompt(".*?") == label
        terminal.type("c\r")
    run = terminal.finish()
    assert seen == {"steps rank 0", "steps rank 1", "test_alone"}
    assert run.code == 0
    assert "[steps rank 0] after 0\n" in run.output


def test_a_step_into_a_collective_lets_the_other_rank_have_its_turn(project):
    project.script("dist.init_process_group('gloo')\nbreakpoint()\ndist.barrier()\nprint('end')")
    project.configure(steps={"script": "script.py", "nproc": 2})
    terminal = run_on_terminal(project)
    first = terminal.prompt(r"steps rank \d")
    terminal.type("until 9\r")
    terminal.prompt(f"steps rank {1 - int(first[-1])}")
    terminal.type("c\r")
    terminal.prompt(first)
    terminal.type("c\r")
    assert terminal.finish().code == 0


@pytest.mark.parametrize("keys", ["q\r", CTRL_D, CTRL_C])
def test_leaving_the_debugger_ends_the_run_and_is_not_green(project, keys):
    project.script("try:\n    breakpoint()\n    print('on')\nexcept BaseException:\n    pass")
    project.configure(steps={"script": "script.py", "nproc": 2, "retries": 2})
    terminal = run_on_terminal(project)
    terminal.prompt(r"steps rank \d")
    terminal.type(keys)
    run = terminal.finish()
    assert (run.code, run.outcomes) == (130, {"steps": "cancelled" if keys == CTRL_C else "failed"})
    assert run.output.count("Debugger: ") == 1


def test_the_run_goes_on_when_a_rank_is_killed_at_its_prompt(project):
    project.script("if rank:\n    breakpoint()\nprint('end')")
    project.configure(steps={"script": "script.py", "nproc": 2})
    terminal = run_on_terminal(project)
    terminal.prompt("steps rank 1")
    terminal.type("p os.getpid()\r")
    os.kill(int(terminal.expect(r"\n(\d+)\n")[1]), signal.SIGKILL)
    assert "SIGKILL" in terminal.finish().case("steps").failures[0].message


def test_pdb_opens_on_the_failed_rank_with_the_given_class_and_quit_keeps_the_failure(project):
    project.write("mine.py", "import pdb\nclass Mine(pdb.Pdb):\n    def do_hi(self, _): print('it is mine')")
    project.tests(
        """
        @pytest.mark.nproc(2)
        def test_wrong(rank):
            value = 10 * rank
            assert value == 0
            dist.barrier()
        """
    )
    project.configure(tests={"pytest": ""})
    terminal = run_on_terminal(project, "--", "--pdb", "--pdbcls=mine:Mine")
    terminal.expect("E +assert 10 == 0")
    terminal.prompt("test_wrong rank 1")
    terminal.type("hi\rp value\r")
    terminal.expect("(?s)it is mine.*\n10\n")
    terminal.type("q\r")
    run = terminal.finish()
    assert run.code == 130
    assert [each.kind for each in run.case("test_wrong").failures] == [
        FailureKind.ERROR,
        FailureKind.DEBUGGER,
    ]


def test_plain_pytest_traces_each_rank(project):
    project.tests(
        """
        @pytest.mark.nproc(2)
        def test_marked(rank, capsys):
            print("captured")
            assert capsys.readouterr().out == "captured\\n"

        def test_plain():
            pass
        """
    )
    terminal = Terminal(project, "--trace", module="pytest")
    for _ in range(2):
        label = terminal.prompt(r"test_marked rank \d")
        terminal.type("p rank + 100\r")
        terminal.expect(f"\n10{label[-1]}\n.*Pdb")
        terminal.type("c\r")
    terminal.expect(r"(?s)test_plain\(\).*?\n\(Pdb\) ")
    terminal.type("c\r")
    run = terminal.finish()
    assert run.code == 0 and "2 passed" in run.output


def test_ranks_that_a_test_starts_get_the_terminal(project):
    project.write("own.py", "def stop():\n    import pdb; pdb.set_trace(header='through the hook')")
    project.script("if rank:\n    breakpoint()\nprint('end')")
    project.tests(
        """
        def work(rank, store):
            dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
            dist.breakpoint(1)

        def test_spawn(tmp_path):
            torch.multiprocessing.spawn(work, (tmp_path / "store",), 2)
        """
    )
    project.configure(
        tests={"pytest": "", "nproc": 2},
        launched={
            "run": "PYTHONPATH=$PYTHONPATH:. torchrun --standalone --nproc-per-node 2 script.py",
            "nproc": 2,
        },
    )
    terminal = run_on_terminal(project, env={"PYTHONBREAKPOINT": "own.stop"})
    labels = set()
    for _ in range(2):
        labels.add(terminal.prompt(r"\w+ rank 1"))
        terminal.type("c\r")
    run = terminal.finish()
    assert labels == {"test_spawn rank 1", "launched rank 1"}
    assert run.code == 0 and "through the hook" in run.output


def test_a_rank_in_a_container_gets_the_terminal(project, docker_engine):
    project.script("dist.init_process_group('gloo')\ndist.breakpoint(1)")
    target = {"runs-on": "any", "devices": 2, "image": docker_engine.image, "mounts": docker_engine.mounts}
    project.configure(top={"targets": {"cpu": target}}, steps={"script": "script.py", "nproc": 2})
    terminal = run_on_terminal(project, env=docker_engine.env, enter=docker_engine.enter)
    terminal.prompt("steps rank 1")
    terminal.type("import sys; sys.prefix\r")
    terminal.expect("'/opt/venv'")
    terminal.type("c\r")
    assert terminal.finish().code == 0
    wait_until(lambda: not docker_engine.containers(), 15)


def test_without_a_terminal_a_breakpoint_fails_and_a_scripted_debugger_works(project):
    project.tests(
        STOPS_ON_RANK_1
        + """
    @pytest.mark.xfail
    def test_caught():
        try:
            breakpoint()
            print("on")
        except BaseException:
            pass

    def test_scripted():
        code = "x = 6 * 7; breakpoint(); pass"
        done = subprocess.run([sys.executable, "-c", code], input=b"p x\\nc\\n", capture_output=True)
        assert b"(Pdb) 42" in done.stdout

    def test_fails():
        assert 1 == 2
    """
    )
    project.script("dist.init_process_group('gloo')\ndist.breakpoint(1)")
    project.configure(
        top={"known-failures": {"cpu": ["test_it.py::test_sum"]}},
        tests={"pytest": "--pdb", "nproc": 1, "retries": 1},
        steps={"script": "script.py", "nproc": 2},
    )
    run = run_on_terminal(project, env={"CI": "true"}).finish()
    assert run.outcomes["test_scripted"] == "passed"
    assert run.case("test_fails").failures[0].message == "assert 1 == 2"
    for name in ("test_sum", "test_caught", "steps"):
        (attempt,) = run.case(name).attempts
        assert run.outcomes[name] == "failed" and "no terminal" in attempt.failures[0].message
    for name, file, text in [
        ("test_sum", "test_it.py", "breakpoint()"),
        ("steps", "script.py", "breakpoint"),
    ]:
        failure = run.case(name).failures[0]
        assert (failure.ranks, failure.path, failure.line) == ((1,), file, project.line_of(file, text))


DRIVES_PDB = """
    import pdb
    from unittest import mock

    def post_mortem():
        try:
            1 / 0
        except ZeroDivisionError:
            pdb.post_mortem()

    def test_input():
        with mock.patch("builtins.input", side_effect=["q"]):
            post_mortem()

    @pytest.mark.parametrize("name", ["rcLines", "cmdqueue"])
    def test_commands(name, capsys):
        debugger = pdb.Pdb(nosigint=True)
        setattr(debugger, name, ["p 6 * 7", "c"])
        debugger.set_trace()
        assert "42" in capsys.readouterr().out

    def test_subclass():
        class Silent(pdb.Pdb):
            def interaction(self, frame, traceback):
                self.has_stopped = True
                self.set_continue()
        debugger = Silent()
        debugger.set_trace()
        assert debugger.has_stopped

    @pytest.mark.parametrize("name, arguments", [("interaction", 2), ("cmdloop", 0)])
    def test_patched(name, arguments):
        with mock.patch.object(pdb.Pdb, name) as patched:
            post_mortem()
        assert len(patched.call_args.args) == arguments

    def test_command_line(tmp_path):
        (tmp_path / "empty.py").write_text("pass")
        subprocess.run([sys.executable, "-m", "pdb", "-c", "q", tmp_path / "empty.py"], check=True)
    """


@pytest.mark.parametrize("ci", ["", "true"])
def test_tests_that_drive_pdb_themselves_pass_with_and_without_a_terminal(project, ci):
    project.tests(DRIVES_PDB)
    project.configure(tests={"pytest": "", "nproc": 1, "find-culprits": False})
    run = run_on_terminal(project, env={"CI": ci}).finish()
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 7)


def test_a_debugger_gets_the_terminal_once_its_own_commands_run_out(project):
    project.script("import pdb\nd = pdb.Pdb()\nd.cmdqueue = ['!x = 42']\nd.set_trace()\nprint('end')")
    project.configure(steps={"script": "script.py", "nproc": 1})
    terminal = run_on_terminal(project)
    terminal.prompt("steps.*?")
    terminal.type("p x\r")
    terminal.expect("\n42\n.*Pdb")
    terminal.type("c\r")
    assert terminal.finish().code == 0
