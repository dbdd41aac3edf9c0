"""A suite's own `setup` and `needs`."""

import json
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from accelci.config import parse_config
from accelci.config.model import Suite
from accelci.execution.model.work import SuiteRun
from accelci.execution.scheduling.stage_plan import plan_stages
from accelci.plan.select import Facts, select


def shell(command, **keys):
    return {"run": command, "nproc": 1, **keys}


def test_a_suites_setup_runs_once_alone_and_exports_only_to_that_suite(project):
    project.write("sub/lib/keep", "")
    project.write("sub/check.py", "import os, sys\nassert (os.environ['OWN'], sys.installed) == ('a+b', 1)")
    setup = """
        test -e ../plain-has-ended
        echo once >> count
        echo 'import sys; sys.installed = 1' > lib/sitecustomize.py
        export OWN=$OWN+b PYTHONPATH=$PWD/lib
        echo SCRIPT=check.py >> $GITHUB_ENV
    """
    project.configure(
        top={"setup": "export SHARED=1"},
        own={
            "script": "$SCRIPT",
            "nproc": [1, 2],
            "setup": setup,
            "working-directory": "sub",
            "env": {"OWN": "a"},
        },
        plain=shell("sleep 0.3; touch plain-has-ended"),
        later=shell('test "$SHARED" = 1; test -z "$OWN$SCRIPT"', needs="own"),
        elsewhere=shell("false", setup="touch wrongly", backends="cuda"),
    )
    run = project.run("--setup")
    assert (run.code, run.outcomes) == (
        0,
        {"plain": "passed", "own": "passed", "later": "passed", "elsewhere": "not-run"},
    )
    assert (project.path / "sub/count").read_text() == "once\n"
    assert not (project.path / "wrongly").exists()


def test_setup_installs_with_the_tools_of_the_test_interpreter(project):
    project.write("env/bin/pip", "#!/bin/sh\necho $1 >> installed\n").chmod(0o755)
    top = {"python": "env/bin/python", "setup": f"pip shared; ln -s {sys.executable} env/bin/python"}
    project.configure(top=top, s=shell("true", setup="pip own"))
    assert project.run("--setup").code == 0
    assert (project.path / "installed").read_text().split() == ["shared", "own"]


def test_a_failure_costs_its_suite_and_those_that_need_it_and_is_never_excused(project):
    project.configure(
        top={"known-failures": {"cpu": ["broken", "(setup)", "excused"]}},
        last=shell("touch ran", needs=["waits", "fine"]),
        waits=shell("touch ran", needs="broken", setup="touch ran"),
        broken=shell("touch ran", setup="false"),
        fine=shell("true", setup="true", needs="excused"),
        excused=shell("false"),
    )
    run = project.run("--setup")
    assert (run.code, run.outcomes) == (
        1,
        {"(setup)": "failed", "waits": "not-run", "last": "not-run", "fine": "passed", "excused": "xfailed"},
    )
    assert run.case("waits").reason == "needs broken, which did not pass"
    assert "accelci run --target cpu --setup --suite broken" in run.output
    assert not (project.path / "ran").exists()
    assert project.accelci("gate", "accelci-results").code == 1


def test_choosing_a_suite_brings_its_needs_and_setup_needs_the_option(project):
    project.configure(
        test=shell("test -e built", needs="only-cuda", setup="false"),
        build=shell("touch built"),
        other=shell("false"),
        **{"only-cuda": shell("false", backends="cuda", needs="build")},
    )
    run = project.run("--suite", "test")
    assert (run.code, list(run.outcomes)) == (0, ["build", "test"])
    assert sorted(run.result.definitions) == ["build", "test"]
    assert project.run("--suite", "test", "--test", "test").outcomes == {"test": "passed"}
    assert project.run("--test", "build").outcomes == {"build": "passed"}
    assert project.run("--test", "nothing").code == 2


def test_shards_wait_for_their_own_part_and_add_up_at_the_gate(project):
    suites = {"a": shell("true"), "b": shell("true", needs="a"), "c": shell("true", needs="b", setup="true")}
    project.configure(top={"targets": {"cpu": {"runs-on": "any", "devices": 1, "shards": 2}}}, **suites)
    entries = json.loads(project.accelci("plan", "--json").output.splitlines()[-1])["include"]
    for number, entry in enumerate(entries):
        assert (
            project.accelci("run", "--setup", "--job", json.dumps(entry), "--out", f"all/{number}").code == 0
        )
    assert project.accelci("gate", "all").code == 0


def test_the_plan_selects_what_a_selected_suite_needs():
    text = """
        targets: {cpu: {runs-on: a, devices: 1}}
        suites:
          build: {run: make, nproc: 1, when: {events: schedule}}
          unused: {run: make, nproc: 1, when: {events: schedule}}
          test: {pytest: tests, needs: build}
          cuda: {pytest: tests, needs: unused, backends: cuda}
    """
    (job,) = select(parse_config(text.encode(), Path("accelci.yml")), Facts(event="push"))
    assert (job.suites, set(job.left_out)) == (["build", "test", "cuda"], {"unused", "cuda"})


@given(st.lists(st.tuples(st.sets(st.integers(0, 6)), st.booleans(), st.sampled_from("ab ")), max_size=7))
def test_each_suite_has_one_stage_after_its_needs_and_apart_from_what_disturbs_it(drawn):
    suites = [
        SuiteRun(
            str(number),
            Suite(needs=[str(n) for n in needs if n > number], setup="x" * setup, artifacts=file.split()),
            [],
        )
        for number, (needs, setup, file) in enumerate(drawn)
    ]
    stages = plan_stages(suites, Path("/w"))
    place = {suite.name: number for number, stage in enumerate(stages) for suite in stage}
    assert sum(map(len, stages)) == len(place) == len(suites)
    assert all(place.get(need, -1) < place[suite.name] for suite in suites for need in suite.config.needs)
    for stage in stages:
        files = [file for suite in stage for file in suite.config.artifacts]
        assert len(files) == len(set(files))
        assert len(stage) == 1 or not any(suite.config.setup for suite in stage)
