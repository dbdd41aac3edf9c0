"""Only results that add up to a whole job, of this commit, answer for it."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.github.flow import accelci
from support.results import case, failed, job, passed, shard, skipped
from support.tools import git

from accelci.config import load_config
from accelci.config.digests import suite_digests
from accelci.job import Shard
from accelci.plan.model import Job, Plan
from accelci.report.baseline import Baseline
from accelci.report.evidence import Evidence
from accelci.report.verdict import assess
from accelci.results import CaseKind, Collected, Failure, FailureKind, Fault, Outcome, Tally
from accelci.results_file import write_results

pytestmark = pytest.mark.usefixtures("in_empty_folder")

SUITES = ["ops", "models"]
PLAN = Plan(derived=True, jobs=[Job(id="npu", target="npu", backend="npu", devices=4, suites=SUITES)])
ONE_TEST = ["tests/test_a.py::test_a"]


def configure(target="", more="", suites=SUITES):
    listed = ", ".join(f"{suite}: {{pytest: {suite}}}" for suite in suites)
    Path("accelci.yml").write_text(
        f"targets: {{npu: {{runs-on: lab, devices: 4, {target}}}}}\nsuites: {{{listed}}}\n{more}"
    )


def green(*suites, **fields):
    return job("npu", [passed(suite=suite) for suite in suites or SUITES], **fields)


def red(*suites, **fields):
    first, *others = suites or SUITES
    return job("npu", [failed(suite=first), *(passed(suite=suite) for suite in others)], **fields)


def judge(*results, command=("gate",)):
    """The results are in the order in which they ran."""
    for number, result in enumerate(results):
        result.started = number
        Path(f"all/{number}").mkdir(parents=True, exist_ok=True)
        write_results(result, Path(f"all/{number}"))
    return accelci(*command, "all")


def as_given(*results):
    return judge(*results, command=("report", "--no-plan"))


PARTS = {
    "`--test` limited it to tests/test_a.py::test_a": lambda make: make(only_tests=ONE_TEST),
    "it did not run models": lambda make: make("ops"),
    "it had 2 of the target's 4 devices": lambda make: make(capacity=2),
    "another shard than the plan's": lambda make: make(shard=Shard(1, 3)),
    "other axes": lambda make: make(axes={"torch": "2.7"}),
}


@pytest.mark.parametrize("why", PARTS)
def test_a_partial_run_does_not_answer_and_the_gate_says_what_to_run(why):
    configure()

    done = judge(PARTS[why](green))

    assert done.exit_code == 1
    assert why in done.output
    assert "run `accelci run --target npu`" in done.output


@pytest.mark.parametrize("why", PARTS)
@pytest.mark.parametrize("decide", [judge, as_given])
def test_a_partial_run_hides_no_failure_and_its_own_failure_counts(why, decide):
    configure()

    assert "1 failure on npu" in decide(red(), PARTS[why](green)).output
    assert "1 failure on npu" in decide(green(), PARTS[why](red)).output


@pytest.mark.parametrize("why", PARTS)
def test_a_whole_run_answers_beside_a_green_part_and_after_a_red_one(why):
    configure()

    assert judge(green(), PARTS[why](green)).exit_code == 0
    assert judge(PARTS[why](red), green()).exit_code == 0


@pytest.mark.parametrize(
    ("ops", "answers"),
    [
        ("{pytest: ops}", True),
        ("{warm: true, pytest: ops}", True),
        ("{pytest: ops -m smoke}", False),
        ("{pytest: ops, nproc: 1}", False),
        ("{pytest: ops, env: {QUICK: '1'}}", False),
        ("{run: 'true', nproc: 1}", False),
    ],
)
def test_a_result_answers_only_if_its_config_defined_the_suites_alike(ops, answers):
    configure()
    other = Path("other.yml")
    other.write_text(Path("accelci.yml").read_text().replace("{pytest: ops}", ops))
    definitions = suite_digests(load_config(other))

    done = judge(green(definitions=definitions))

    assert (done.exit_code == 0, "another config" not in done.output) == (answers, answers)
    assert (judge(red(), green(definitions=definitions)).exit_code == 0) == answers


def test_the_report_says_which_partial_runs_it_set_aside():
    configure()

    assert "passed, which does not undo a failure" in judge(red(), green(only_tests=ONE_TEST)).output
    assert "failed, and a later run replaces it" in judge(red(only_tests=ONE_TEST), green()).output


def test_without_a_plan_a_partial_run_is_judged_as_it_is():
    configure()

    assert as_given(green("ops", only_tests=ONE_TEST, capacity=1)).exit_code == 0
    assert as_given(red(only_tests=ONE_TEST), green(only_tests=ONE_TEST)).exit_code == 0
    assert as_given(red(only_tests=ONE_TEST), green(only_tests=["tests/other.py"])).exit_code == 1


@pytest.mark.parametrize(
    ("results", "code"),
    [
        ([green("ops"), green("models")], 0),
        ([red("ops"), green("models"), green("ops")], 0),
        ([green("ops"), job("npu", [skipped(suite="models")])], 0),
        ([red(), green("ops"), green("models")], 1),
        ([green("ops"), green("models", only_tests=ONE_TEST)], 1),
        ([green("ops"), green("models", capacity=3)], 1),
        ([green("ops", run_id="7"), green("models", run_id="8")], 1),
        ([red("ops", run_id="7"), green("models", run_id="8"), green("ops", run_id="6")], 1),
    ],
)
def test_suites_that_ran_one_by_one_answer_only_if_each_is_whole(results, code):
    configure()

    assert judge(*results).exit_code == code


@pytest.mark.parametrize(
    ("listed", "fault", "code"),
    [
        (4, Fault(cause="It is unhealthy.", device="3"), 0),
        (3, Fault(cause="It is unhealthy.", device="2"), 1),
        (4, Fault(cause="Two tests use one port."), 1),
    ],
)
def test_only_a_sick_device_excuses_a_lower_capacity(listed, fault, code):
    configure()
    devices = {str(number): "910B" for number in range(listed)}

    assert judge(green(capacity=2, devices=devices, faults=[fault])).exit_code == code


@pytest.mark.parametrize("why", list(PARTS)[:3])
def test_a_run_by_hand_is_held_to_its_whole_target(why):
    configure("shards: 2", "axes: {torch: [2.8, 2.9]}")

    assert why in judge(PARTS[why](green)).output


def test_a_partial_run_leaves_the_baseline_alone():
    baseline = Baseline(failing={"npu": {"ops": ["2 old"]}})

    baseline.update(assess(Evidence(plans=[PLAN], results=[red(only_tests=ONE_TEST)])))

    assert baseline.failing == {"npu": {"ops": ["2 old"]}}


RUNS = st.fixed_dictionaries(
    {
        "fails": st.booleans(),
        "suites": st.sampled_from([SUITES, SUITES[:1], SUITES[1:]]),
        "only_tests": st.sampled_from([[], ONE_TEST]),
        "capacity": st.sampled_from([2, 4]),
    }
)


@given(st.lists(RUNS, min_size=1, max_size=5))
def test_green_needs_a_whole_pass_of_each_suite_and_a_repeat_of_each_failure(runs):
    results = [
        (red if run["fails"] else green)(
            *run["suites"], only_tests=run["only_tests"], capacity=run["capacity"], started=number
        )
        for number, run in enumerate(runs)
    ]

    def repeats(later, run):
        enough = later["capacity"] >= run["capacity"] and later["only_tests"] in ([], run["only_tests"])
        return enough and set(later["suites"]) >= set(run["suites"]) and not later["fails"]

    whole = [run for run in runs if not run["only_tests"] and run["capacity"] == 4 and not run["fails"]]
    covered = {suite for run in whole for suite in run["suites"]} == set(SUITES)
    mended = all(any(repeats(later, run) for later in runs[n:]) for n, run in enumerate(runs) if run["fails"])

    assert (assess(Evidence(plans=[PLAN], results=results)).status.exit_code == 0) == (covered and mended)


A, B, C, D = (f"ops/test_{letter}.py::test_it" for letter in "abcd")


@pytest.mark.parametrize("decide", [judge, as_given])
@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (([A], [A, B, C]), ([B, C], [A, B, C]), "Passed on npu"),
        (([], [A, B]), ([A, B], [A, B]), "Passed on npu"),
        (([A], [A, B]), ([B], [A, B, C]), "collected different tests in ranks (2 and 3 of them)"),
        (([A], [A, B, C]), ([B], [A, B, D]), "collected different tests in ranks"),
        (([A], [A, B, C]), ([B], [A, B, C]), "split ranks differently"),
        (([A, B], [A, B, C]), ([B], [A, B, C]), "split ranks differently"),
        (([A, B], [A, B]), ([B], [A, B]), "split ranks differently"),
        (([A], None), ([B], None), "Passed on npu"),
        (([A, B], None), ([B], [A, B]), f"two of its shards had {B}"),
    ],
)
def test_shards_must_add_up_to_what_each_collected(decide, first, second, words):
    configure("shards: 2", suites=["ranks"])

    done = decide(shard("npu", 1, 2, *first), shard("npu", 2, 2, *second))

    assert (words in done.output, done.exit_code) == (True, int(words != "Passed on npu"))


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ([(1, 2), (2, 3)], "splits into 2 and 3"),
        ([(1, 2), (1, 2)], "1 of 2 shards reported"),
        ([(1, 2), (3, 2)], "not those of shards 1 to 2"),
        ([(1, 2), (2, 2), (2, 2)], "not those of shards 1 to 2"),
    ],
)
def test_each_shard_must_be_there_once(places, words):
    shards = [shard("npu", *place, [f"{n}.py::t"], None, job=f"npu@{n}") for n, place in enumerate(places)]

    done = as_given(*shards)

    assert (done.exit_code, words in done.output) == (1, True)


def test_shards_that_ran_other_suites_do_not_add_up():
    done = as_given(shard("npu", 1, 2, [A], [A]), shard("npu", 2, 2, [B], [B], suite="models"))

    assert (done.exit_code, "only 1 of its 2 shards ran models" in done.output) == (1, True)


def test_a_run_of_one_test_beside_whole_shards_changes_nothing():
    configure("shards: 2", suites=["ranks"])
    shards = [shard("npu", 1, 2, [A], [A, B]), shard("npu", 2, 2, [B], [A, B])]

    assert judge(*shards, green("ranks", only_tests=[A])).exit_code == 0


def test_an_excused_import_error_is_no_test_that_ran():
    error = Failure(kind=FailureKind.IMPORT, message="ModuleNotFoundError: triton")
    excused = case(
        Outcome.XFAILED,
        "ops/test_a.py",
        nproc=0,
        kind=CaseKind.COLLECTION,
        known_failure=True,
        failures=(error,),
    )
    shards = [job("npu", [excused][: 2 - n], job=f"npu@{n}of2", shard=Shard(n, 2)) for n in (1, 2)]

    done = judge(*shards, command=("report", "--markdown", "comment.md"))

    assert (done.exit_code, "could not be imported, and no other test ran" in done.output) == (1, True)
    assert "| ranks | <sub>no test ran</sub> |" in Path("comment.md").read_text()


def test_results_that_do_not_add_up_to_what_was_collected_are_explained():
    one, two = Tally.of(["2 a"]), Tally.of(["2 a", "2 b"])
    collected = {"ops": Collected(whole=one, own=one), "models": Collected(whole=two, own=two)}

    done = as_given(green(collected=collected))

    assert done.exit_code == 1
    assert "the results of models do not add up to what was collected" in done.output


def commit():
    git("init", "--quiet")
    git("commit", "--allow-empty", "-m", "change")
    return git("rev-parse", "HEAD")


def test_in_a_checkout_only_results_of_its_commit_answer():
    configure()
    old, new = commit(), commit()

    assert judge(green(commit=new)).exit_code == 0
    done = judge(green(commit=old))
    assert (done.exit_code, f"are of commit `{old[:12]}`, and this is `{new[:12]}`" in done.output) == (
        1,
        True,
    )
    done = judge(green())
    assert (done.exit_code, "name no commit" in done.output) == (1, True)
    assert as_given(green(commit=old)).exit_code == 0

    assert judge(red(commit=new), green(commit=old)).exit_code == 1
    assert judge(green(commit=new), red(commit=old)).exit_code == 0
    assert judge(green("ops", commit=old), green("models", commit=new)).exit_code == 1


@pytest.mark.parametrize("decide", [judge, as_given])
@pytest.mark.parametrize("other", ["b" * 40, ""])
def test_the_parts_of_a_job_must_be_of_one_commit(decide, other):
    configure()
    done = decide(green("ops", commit="a" * 40), green("models", commit=other))
    assert (done.exit_code, "several commits" in done.output) == (1, True)

    configure("shards: 2", suites=["ranks"])
    done = decide(
        shard("npu", 1, 2, [A], [A, B], commit="a" * 40), shard("npu", 2, 2, [B], [A, B], commit=other)
    )
    assert (done.exit_code, "several commits" in done.output) == (1, True)


def test_outside_a_checkout_the_jobs_must_be_of_one_commit():
    configure()
    results = [green(commit="a" * 40), job("cpu", [passed()], commit="b" * 40)]

    assert judge(*results).exit_code == 1
    done = as_given(*results)
    assert (done.exit_code, "several commits" in done.output) == (0, True)


def test_a_saved_plan_does_not_answer_for_a_later_commit():
    configure()
    first = commit()
    (entry,) = json.loads(accelci("plan", "--json", "--out", "all/plan").stdout)["include"]
    assert entry["commit"] == ""  # the host that runs it records what it has checked out
    assert judge(green(commit=first)).exit_code == 0

    commit()

    done = accelci("gate", "all")
    assert (done.exit_code, f"it is for commit `{first[:12]}`" in done.output) == (1, True)
