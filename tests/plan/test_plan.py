import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.github.flow import accelci

from accelci.config import parse_config
from accelci.errors import UsageError
from accelci.plan.expand import expand
from accelci.plan.model import JobState
from accelci.plan.names import Names, parse_artifact
from accelci.plan.select import Facts, is_hosted, select


def text(more="", cpu="", npu="", suite=""):
    return f"""
targets:
  cpu: {{runs-on: ubuntu-latest, devices: 2, {cpu}}}
  npu: {{runs-on: [self-hosted, npu], devices: 8, {npu}}}
suites:
  unit: {{pytest: tests, nproc: 1, {suite}}}
  wide: {{script: a.py, nproc: 4}}
{more}
"""


def config(*arguments, **places):
    return parse_config(text(*arguments, **places).encode(), Path("accelci.yml"))


def running(jobs):
    return [job.target for job in jobs if job.state is JobState.RUN]


def test_axes_multiply_and_exclude_and_include_adjust():
    jobs = expand(
        config(
            """
axes: {python: [3.9, 3.10], torch: [2.8]}
exclude: [{target: npu, python: 3.9}]
include: [{target: cpu, python: 3.10, torch: nightly}, {target: cpu, python: 3.9}]
""",
            npu="shards: 2, axes: {torch: 2.7}",
        )
    )

    assert [job.name for job in jobs] == [
        "cpu (python 3.9, torch 2.8)",
        "cpu (python 3.10, torch 2.8)",
        "cpu (python 3.10, torch nightly)",
        "npu (python 3.10, torch 2.7) 1/2",
        "npu (python 3.10, torch 2.7) 2/2",
    ]


VALUES = st.lists(st.text("aA.-/:@ *", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=5)


@given(VALUES, VALUES)
def test_ids_are_unique_and_survive_in_an_artifacts_name(images, others):
    jobs = expand(config(f"axes: {json.dumps({'image': images, 'other': others})}", npu="shards: 2"))

    assert len({job.id.lower() for job in jobs}) == len(jobs)
    for job in jobs:
        artifact = Names(Path("accelci.yml")).result_artifact(job.id, 3)
        assert not re.search(r'[":<>|*?\\/\s]', artifact)
        assert parse_artifact(artifact) == ("result", job.id, 3)


@pytest.mark.parametrize(
    ("more", "npu", "size"),
    [
        ("", "shards: 256", "257 jobs"),
        ("", "shards: 1000000000", "1,000,000,001 jobs"),
        ("axes: " + json.dumps({name: list(range(99)) for name in "abcdef"}), "", "over 20,000 combinations"),
    ],
)
def test_more_jobs_than_github_allows_are_refused(more, npu, size):
    with pytest.raises(UsageError, match=f"makes {size}; GitHub runs at most 256"):
        expand(config(more, npu=npu))


@pytest.mark.parametrize(
    ("more", "npu", "words"),
    [
        ("axes: {torch: a}\nexclude: [{troch: a}]", "", "Did you mean 'torch'?"),
        ("axes: {python: [3.10]}\nexclude: [{python: 3.1}]", "", "Did you mean '3.10'?"),
        ("include: [{target: npuu}]", "", "Did you mean 'npu'?"),
        ("axes: {target: a}", "", "this name is taken"),
        ("secrets: GITHUB_TOKEN", "", "tests never get"),
        ("schedule: daily", "", "not a cron line"),
        ("known-failures: {ascend: x}", "", "unknown backend"),
        ("install: {index-url: 'https://a:b@mirror.example'}", "", "holds a credential"),
        ("", "mounts: /data", "not a mount"),
        ("", "when: {events: pr}", "unknown value 'pr'"),
        ("", "when: {paths: ['src\\']}", "is not a pattern"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_line(more, npu, words):
    with pytest.raises(UsageError, match=rf"^accelci\.yml:\d+: .*{re.escape(words)}"):
        config(more, npu=npu)


@pytest.mark.parametrize(
    ("when", "facts", "runs"),
    [
        ("{paths: ['src/**', '!src/docs/**']}", {"changed": ["src/a/b.py"]}, True),
        ("{paths: ['src/**', '!src/docs/**']}", {"changed": ["src/docs/a.md", "other/src/a"]}, False),
        ("{paths: src/, paths-ignore: '*.md'}", {"changed": ["src/a.md"]}, False),
        ("{paths: src/}", {"changed": []}, False),
        ("{paths: src/}", {"changed": None}, True),
        ("{paths: src/, labels: NPU}", {"changed": ["a"], "labels": frozenset({"npu"})}, True),
        ("{paths: src/, labels: npu}", {"changed": ["src/a"]}, True),
        ("{labels: npu}", {"changed": ["src/a"]}, False),
        ("{labels: npu}", {"event": "push"}, True),
        ("{labels: npu, events: push}", {"labels": frozenset({"npu"})}, False),
    ],
)
def test_a_target_runs_on_its_events_if_a_path_or_a_label_matches(when, facts, runs):
    jobs = select(config(npu=f"when: {when}"), Facts(**{"event": "pull-request"} | facts))

    assert running(jobs) == ["cpu", "npu"][: 1 + runs]


def test_a_targets_label_outweighs_the_configs_paths():
    facts = Facts(event="pull-request", changed=["README.md"], labels=frozenset({"npu"}))

    assert running(select(config("when: {paths: src/}", npu="when: {labels: npu}"), facts)) == ["npu"]


def test_a_target_that_no_selected_suite_fits_is_left_out():
    cpu, npu = select(config(suite="when: {paths: src/}"), Facts(changed=["README.md"]))

    assert (cpu.state, cpu.reason) == (JobState.UNSELECTED, "no selected suite fits it")
    assert cpu.left_out == {"wide": "needs 4 devices; the target has 2", "unit": "no change in its paths"}
    assert (npu.state, npu.suites) == (JobState.RUN, ["wide"])


@pytest.mark.parametrize(
    ("settings", "hosted"),
    [
        ("runs-on: Ubuntu-24.04-arm", True),
        ("runs-on: [ubuntu-latest, gpu]", False),
        ("runs-on: ubuntu-latest-gpu", False),
        ("runs-on: ubuntu-22.04-16core", False),
        ("runs-on: ubuntu-latest, runner-group: ours", False),
        ("runs-on: ubuntu-latest, hosted: false", False),
        ("runs-on: large, hosted: true", True),
    ],
)
def test_only_githubs_standard_labels_count_as_hosted(settings, hosted):
    parsed = parse_config(text().replace("runs-on: ubuntu-latest", settings).encode(), Path("a"))

    assert is_hosted(parsed.targets["cpu"]) is hosted


def test_the_json_is_a_matrix_of_what_may_run_now(in_empty_folder):
    npu = "runner-group: lab, job-timeout: 90, secrets: B, when: {labels: npu}, "
    npu += "install: {preinstalled: accelci}"
    Path("accelci.yml").write_text(text("secrets: A\ncheckout: {submodules: true}", npu=npu))

    (only,) = json.loads(accelci("plan", "--json", "--event", "pull-request").stdout)["include"]
    _, entry = json.loads(accelci("plan", "--json", "--label", "npu").stdout)["include"]

    assert (only["target"], only["backend"], only["runs-on"]) == ("cpu", "cpu", ["ubuntu-latest"])
    assert entry["runs-on"] == {"group": "lab", "labels": ["self-hosted", "npu"]}
    assert (entry["timeout-minutes"], only["secrets"], entry["secrets"]) == (2, ["A"], ["A", "B"])
    assert (entry["install"]["preinstalled"], entry["checkout"]["submodules"]) == ("accelci", "true")


def test_the_plan_explains_each_job(in_empty_folder):
    Path("accelci.yml").write_text(text(npu="required: false, when: {paths: npu/, labels: npu}"))

    assert accelci("plan", "--changed", "README.md").output == (
        "     RUN  cpu            always runs\n"
        "            without wide: needs 4 devices; the target has 2\n"
        "    SKIP  npu, optional  no change in its paths, and the label `npu` is not set\n"
        "\n"
        "1 of 2 jobs will run.\n"
    )


def test_a_changed_file_may_be_named_from_anywhere(in_empty_folder):
    Path("accelci.yml").write_text(
        "targets: {cpu: {runs-on: a, devices: 1}}\nsuites: {a: {pytest: t}}\nwhen: {paths: [/src/, '!*.md']}"
    )

    for path in (in_empty_folder / "src/a b.py", "./src/a b.py"):
        assert "`src/a b.py` changed" in accelci("plan", "--changed", "src/a.md", "--changed", path).output
