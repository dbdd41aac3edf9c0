"""What a job's own steps export reaches `setup`, and all but its credentials reach the tests."""

import json
import os

import pytest

from accelci.host.exports import Exports, record_environment


@pytest.mark.parametrize(
    ("name", "value", "is_credential"),
    [
        ("AWS_ACCESS_KEY_ID", "a", True),
        ("AWS_SECRET_ACCESS_KEY", "a", True),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "a", True),
        ("GOOGLE_APPLICATION_CREDENTIALS", "a", True),
        ("PGPASSWORD", "a", True),
        ("PIP_INDEX_URL", "https://aws:secret@mirror.example/simple", True),
        ("npm_config__authToken", "a", True),
        ("deploy-key", "a", True),
        ("awsSecretAccessKey", "a", True),
        ("HF_TOKEN2", "a", True),
        ("MYSQL_PWD", "a", True),
        ("SSHPASS", "a", True),
        ("AUTHORIZATION", "a", True),
        ("PIP_INDEX_URL", f"https://{'a1' * 16}@mirror.example/simple", True),
        ("REMOTE", "https://team@git.example/repo", False),
        ("MAX_NEW_TOKENS", "8", False),
        ("GIT_AUTHOR_NAME", "a", False),
        ("MINE", "ghs_" + "a" * 36, True),
        ("PIP_INDEX_URL", "https://mirror.example:8080/simple/@latest", False),
        ("AWS_REGION", "north", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("LD_LIBRARY_PATH", "/opt/lib", False),
    ],
)
def test_credentials_are_known_by_name_or_by_value(name, value, is_credential):
    assert bool(Exports({name: value}).credentials()) is is_credential


@pytest.mark.parametrize("contained", [False, True], ids=["host", "image"])
def test_exports_reach_setup_and_tests_get_only_the_named_credentials(project, request, contained):
    target, options = {"runs-on": "any", "devices": 1}, {}
    if contained:
        engine = request.getfixturevalue("docker_engine")
        project.env |= engine.env
        target |= {"image": engine.image, "mounts": engine.mounts}
        options = {"preexec_fn": engine.enter}
    never = "$ACTIONS_ID_TOKEN_REQUEST_TOKEN $GH_TOKEN"
    show = f'echo "$(tool) $REGION $CLOUD_TOKEN $GITHUB_PAT $NAMED_KEY $OF_THE_HOST {never}" >'
    config = {
        "setup": f"{show} setup",
        "steps": {"credentials": ["NAMED_KEY", "GH_TOKEN"]},
        "targets": {"cpu": target},
        "suites": {"one": {"setup": f"{show} own-setup", "run": f"{show} tests", "nproc": 1}},
    }
    project.write("accelci.yml", json.dumps(config))
    project.write("bin/tool", "#!/bin/sh\necho found").chmod(0o755)
    before = os.environ | project.env | {"REGION": "south", "OF_THE_HOST": "host"}
    record_environment(before, record := project.path / "record.json")
    after = before | {
        "PATH": f"{project.path}/bin:{before['PATH']}",
        "REGION": "north",
        "CLOUD_TOKEN": "cloud",
        "GITHUB_PAT": "personal",
        "NAMED_KEY": "named",
        "GH_TOKEN": "github",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "oidc",
        "INPUT_STARTED": str(record),
    }

    run = project.finish(project.start("run", "--target", "cpu", "--setup", env=after, **options))

    assert run.code == 0, run
    seen = {name: (project.path / name).read_text().split() for name in ("setup", "own-setup", "tests")}
    host = [] if contained else ["host"]
    assert seen["setup"] == seen["own-setup"] == ["found", "north", "cloud", "personal", "named", *host]
    assert seen["tests"] == ["found", "north", "named", *host]
    assert "CLOUD_TOKEN" in run.output
