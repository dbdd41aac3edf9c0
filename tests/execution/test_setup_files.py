"""$GITHUB_ENV, $GITHUB_PATH and the other command files in `setup`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.suites.command_files import parse_variables

SETUP = """
mkdir first second
echo "$PWD/first" >> $GITHUB_PATH
echo "$PWD/second" >> $GITHUB_PATH
echo "PLAIN=a=b<<c" >> $GITHUB_ENV
printf 'BLOCK<<END\\none\\n\\ntwo\\nEND\\n' >> "$GITHUB_ENV"
echo "x=1" >> $GITHUB_OUTPUT
"""
CHECK = """
test "$PLAIN" = 'a=b<<c'
test "$BLOCK" = $'one\\n\\ntwo'
[[ $PATH = "$PWD/second:$PWD/first:"* ]]
test -z "$GITHUB_ENV$GITHUB_PATH$GITHUB_OUTPUT"
"""


def test_setup_exports_through_files_that_are_not_the_runners(project):
    real = {name: project.write(name, "") for name in ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT")}
    project.configure(top={"setup": SETUP}, check={"run": CHECK, "nproc": 1})
    run = project.run("--setup", env={name: str(path) for name, path in real.items()})
    assert run.code == 0
    assert [path.read_text() for path in real.values()] == [""] * 3
    (note,) = run.result.faults
    assert ("$GITHUB_OUTPUT" in note.cause, "steps.before" in note.fix) == (True, True)


def test_a_bad_line_fails_setup_and_is_not_quoted(project):
    project.configure(top={"setup": "echo $HIDDEN >> $GITHUB_ENV"}, any={"run": "true", "nproc": 1})
    run = project.run("--setup", env={"HIDDEN": "hunter2"})
    assert (run.code, run.outcomes) == (1, {"(setup)": "failed"})
    assert ("line 1 of $GITHUB_ENV" in run.output, "hunter2" in run.output) == (True, False)


@given(st.dictionaries(st.text("AB_", min_size=1), st.text("a=<\n\r ")))
def test_any_value_survives_as_a_block_and_any_line_as_it_is(variables):
    assert parse_variables("".join(f"{n}<<E=F\n{v}\nE=F\n\n" for n, v in variables.items())) == variables
    lines = {name: value.replace("\n", "") for name, value in variables.items()}
    assert parse_variables("\n".join(f"{name}={value}" for name, value in lines.items())) == lines


@pytest.mark.parametrize("text", ["=1", "A<<\n\n", "<<E\nE", "A<<E\nno end"])
def test_a_line_without_a_name_and_a_block_without_an_end_are_errors(text):
    with pytest.raises(ValueError, match="line 1"):
        parse_variables(text)


@pytest.mark.parametrize(
    "setup", ["false && true", "! true", "set +e\nfalse", "trap true EXIT\nfalse && true\n", "false \\"]
)
def test_the_status_of_the_last_command_is_that_of_setup_as_in_a_step(project, setup):
    own = {"run": "touch ran", "nproc": 1, "setup": setup}
    project.configure(own=own, other={"run": "true", "nproc": 1})
    run = project.run("--setup")
    assert (run.code, run.outcomes) == (1, {"other": "passed", "(setup)": "failed"})
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("line", ["export PATH=$PWD/bin:$PATH", "set -o noclobber", "trap true EXIT; set -a"])
def test_exports_carry_over_whatever_setup_does_to_its_shell(project, line):
    project.write("bin/env", "#!/bin/sh\n").chmod(0o755)  # uv's installer puts a script of this name on PATH
    project.configure(top={"setup": f"{line}\nexport A=1"}, check={"run": 'test "$A" = 1', "nproc": 1})
    run = project.run("--setup")
    assert (run.code, run.result.faults) == (0, [])


@pytest.mark.parametrize("end", ["exec true", "trap true EXIT; exit 0"])
def test_a_note_says_when_exports_cannot_carry_over(project, end):
    setup = f"export A=1; echo B=2 >> $GITHUB_ENV; {end}"
    project.configure(top={"setup": setup}, check={"run": 'test "$A$B" = 2', "nproc": 1})
    run = project.run("--setup")
    (note,) = run.result.faults
    assert (run.code, "$GITHUB_ENV" in note.fix) == (0, True)
