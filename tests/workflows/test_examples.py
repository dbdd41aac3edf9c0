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


@pytest.mark.parametrize(
    ("name", "jobs"), [("deepspeed-xpu", 1), ("deepspeed-amd", 1), ("lightning-fabric", 20)]
)
def test_an_example_plans_the_originals_linux_jobs_and_its_workflows_lint_clean(in_empty_folder, name, jobs):
    shutil.copy(ROOT / "examples" / name / "accelci.yml", ".")
    git("init")
    config = load_config(Path("accelci.yml"))

    assert accelci("init", "--action", f"example/accelci@{'ab12' * 10}").exit_code == 0

    assert len(json.loads(accelci("plan", "--event", "schedule", "--json").stdout)["include"]) == jobs
    assert not json.loads(accelci("plan", "--changed", "README.md", "--json").stdout)["include"]
    for script in (config.setup, *(target.setup or "" for target in config.targets.values())):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    subprocess.run([require("actionlint")], check=True)
