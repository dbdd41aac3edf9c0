"""The configs that stand for other projects' whole workflows."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.github.act import ROOT
from support.github.flow import accelci
from support.tools import git, require

from accelci.config import load_config


def zizmor_findings():
    """Each finding's rule, and the id of the step at its line of the main workflow."""
    options = ["--offline", "--quiet", "--strict-collection", "--no-exit-codes", "--format=json"]
    lines, found = Path(".github/workflows/accelci.yml").read_text().splitlines(), set()
    for finding in json.loads(subprocess.check_output([require("zizmor"), *options, "."])):
        (place, *_) = (each for each in finding["locations"] if each["symbolic"]["kind"] == "Primary")
        above = lines[: place["concrete"]["location"]["start_point"]["row"] + 1]
        step = next((line for line in reversed(above) if line.startswith("      - ")), "")
        found.add((finding["ident"], step.rpartition(" ")[2]))
    return found


@pytest.mark.parametrize(
    ("name", "jobs", "about_its_steps"),
    [
        ("deepspeed-xpu", 1, set()),
        ("deepspeed-amd", 1, {("self-repository", "accelci-before-1")}),
        ("lightning-fabric", 20, {("cache-poisoning", "accelci-before-1")}),
    ],
)
def test_an_example_plans_the_originals_linux_jobs_and_our_part_of_its_workflows_lints_clean(
    in_empty_folder, name, jobs, about_its_steps
):
    shutil.copy(ROOT / "examples" / name / "accelci.yml", ".")
    git("init")
    config = load_config(Path("accelci.yml"))

    assert accelci("init", "--action", f"example/accelci@{'ab12' * 10}").exit_code == 0

    assert len(json.loads(accelci("plan", "--event", "schedule", "--json").stdout)["include"]) == jobs
    assert not json.loads(accelci("plan", "--changed", "README.md", "--json").stdout)["include"]
    for script in (config.setup, *(target.setup or "" for target in config.targets.values())):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    subprocess.run([require("actionlint")], check=True)
    assert zizmor_findings() == about_its_steps
