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
