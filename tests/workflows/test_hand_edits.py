"""`accelci init` drops no hand edit in silence."""

import re
import shutil
from pathlib import Path

import pytest
from support.github.act import ACTION, ROOT
from support.github.flow import accelci
from support.tools import git

MAIN, OPTIONAL = (Path(f".github/workflows/accelci{kind}.yml") for kind in ("", "-optional"))
CONFIG = Path("accelci.yml")
RELEASED = ROOT / "tests/data/first-layout"
OWN_STEP = "      - run: ./upload-coverage.sh\n"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def add_step(path):
    edit(path, "      - id: accelci\n", f"{OWN_STEP}      - id: accelci\n")


def differences(output):
    return [line for line in output.splitlines() if line.startswith(("+", "-"))]


@pytest.fixture(params=["current", "released"])
def repository(request, in_empty_folder):
    """Workflows of this version, or those that version 0.1 wrote."""
    shutil.copy(RELEASED / "config.yml", CONFIG)
    if request.param == "current":
        accelci("init", "--action", ACTION)
    else:
        shutil.copytree(RELEASED / "workflows", MAIN.parent)
    git("init")
    git("add", "--all")
    git("commit", "-m", "first")


def test_workflows_with_no_edit_follow_a_changed_config(repository):
    edit(CONFIG, "required: false", "required: true")
    MAIN.write_bytes(b"\xef\xbb\xbf" + MAIN.read_bytes().replace(b"\n", b"\r\n"))

    done = accelci("init")

    assert (done.exit_code, differences(done.output), OPTIONAL.exists()) == (0, [], False)


@pytest.mark.parametrize("path", [MAIN, OPTIONAL], ids=["rewritten", "removed"])
def test_an_edit_is_shown_alone_and_stops_init_until_it_is_forced(repository, path):
    add_step(path)
    git("commit", "-am", "by hand")
    edit(CONFIG, "required: false", "required: true")
    before = {file: file.read_text() for file in MAIN.parent.iterdir()}

    done = accelci("init")

    assert (done.exit_code, differences(done.output)) == (2, ["+" + OWN_STEP.rstrip()])
    assert "`steps.before` or `steps.after`" in done.output
    assert {file: file.read_text() for file in MAIN.parent.iterdir()} == before
    assert accelci("init", "--check").exit_code == 1
    forced = accelci("init", "--force")
    assert (forced.exit_code, "upload-coverage" in forced.output) == (0, True)
    assert accelci("init", "--check").exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("  merge_group:\n", "", "no setting for this"),
        ("      contents: read\n", "      contents: read\n      id-token: write\n", "`steps.permissions`"),
        ("timeout-minutes: 15", "timeout-minutes: 30", "`job-timeout`"),
        ("  gate:\n", "  docs:\n    steps:\n      - run: make\n  gate:\n", "another workflow file"),
    ],
)
def test_an_edit_is_told_where_it_belongs(repository, old, new, place):
    edit(MAIN, old, new)

    done = accelci("init")

    assert (done.exit_code, place in done.output) == (2, True)


def test_without_git_an_edit_beside_a_changed_config_is_still_shown(repository):
    shutil.rmtree(".git")
    add_step(MAIN)
    edit(CONFIG, "required: false", "required: true")

    done = accelci("init")

    assert (done.exit_code, "+" + OWN_STEP in done.output) == (2, True)


@pytest.mark.parametrize(("version", "kept"), [("99.0.0", True), ("4.0.0", False)])
def test_dependabots_bumps_stay_unless_ours_is_later(repository, version, kept):
    checkout, ours = f"actions/checkout@{'1' * 40} # v{version}", f"example/accelci@{'2' * 40} # v2.0.0"
    for path in MAIN.parent.iterdir():
        text = re.sub(r"actions/checkout@.*", checkout, path.read_text())
        path.write_text(re.sub(r"example/accelci@.*", ours, text))
    edit(CONFIG, "required: false", "required: true")

    done = accelci("init")

    assert done.exit_code == 0, done.output
    assert (checkout in MAIN.read_text(), ours in MAIN.read_text()) == (kept, True)
    assert ("in place of actions/checkout@111" in done.output) is not kept
    assert accelci("init", "--check").exit_code == 0


def test_a_bump_of_a_steps_action_waits_for_the_config(repository):
    CONFIG.write_text(CONFIG.read_text() + "steps: {after: {uses: example/upload@v1}}\n")
    assert accelci("init").exit_code == 0
    for path in (MAIN, OPTIONAL):
        edit(path, "example/upload@v1", "example/upload@v2 # v2.0.0")

    done = accelci("init")
    assert (done.exit_code, "change it there" in done.output) == (2, True)

    edit(CONFIG, "upload@v1", "upload@v2")
    assert accelci("init").exit_code == 0


@pytest.mark.parametrize("action", ["example/upload@v1", "actions/checkout@", ACTION])
@pytest.mark.parametrize("comment", ["zizmor: ignore[cache-poisoning]", "v1 is the last that works for us"])
def test_a_comment_after_an_action_is_an_edit(in_empty_folder, action, comment):
    CONFIG.write_text((RELEASED / "config.yml").read_text() + "steps: {after: {uses: example/upload@v1}}\n")
    accelci("init", "--action", ACTION)
    MAIN.write_text(re.sub(f"uses: {re.escape(action)}.*", rf"\g<0> # {comment}", MAIN.read_text(), count=1))

    done = accelci("init")

    assert (done.exit_code, comment in done.output, comment in MAIN.read_text()) == (2, True, True)
