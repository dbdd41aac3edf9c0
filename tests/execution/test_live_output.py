"""`-s`: the ranks' output as it comes."""

import pytest

PRINTS = """
    @pytest.mark.nproc(2)
    def test_prints(rank):
        print("::error::from", rank, "##[group]")
        os.write(2, b"half a ")
        dist.barrier()
        print("line\\n10%\\r100%")
        while not Path("seen").exists():
            time.sleep(0.01)
        print("no newline", end="")
    """


@pytest.mark.parametrize(
    ("module", "args"),
    [("accelci", ["run", "--target", "cpu", "--", "-xs"]), ("pytest", ["--capture=tee-sys"])],
)
def test_whole_labelled_lines_arrive_while_the_test_runs(project, module, args):
    project.tests(PRINTS)
    project.configure(tests={"pytest": ""})
    process, lines = project.start(*args, module=module, env={"GITHUB_ACTIONS": "true"}), []
    while sum(line.endswith("100%\n") for line in lines) < 2:
        lines.append(process.stdout.readline())
        assert lines[-1], lines
    (project.path / "seen").touch()
    lines += process.stdout.readlines()
    assert project.finish(process).code == 0
    for rank in range(2):
        label = f"[test_prints rank {rank}] "
        shown = [line.removeprefix(label).rstrip() for line in lines if line.startswith(label)]
        assert shown == [f"::error::from {rank} ## [group]", "half a line", "100%", "no newline"]
    if module == "accelci":
        assert sum("10%" in log.read_text() for log in project.out.glob("logs/tests/*")) == 2


def test_script_and_run_suites_stream_and_a_suites_own_option_does_not(project):
    project.script("print('from a script')")
    project.tests("def test_quiet():\n    print('from a test')")
    project.configure(
        steps={"script": "script.py", "nproc": 2},
        shell={"run": "echo from a shell", "nproc": 2},
        tests={"pytest": "-s", "nproc": 1},
    )
    assert "from a" not in project.run().output
    output = project.run("--suite", "steps", "--suite", "shell", "--", "-s").output
    assert "[steps rank 1] from a script\n" in output
    assert "[shell] from a shell\n" in output
