"""Errors for steps, and for what people bring along from workflow syntax."""

from pathlib import Path

import pytest

from accelci.config import parse_config
from accelci.errors import UsageError


def refusal(top="", target="", suite="", runs_on="ubuntu-latest"):
    """The target's line is 5, the suite's is 9 and the top level's is 10."""
    text = f"targets:\n  cpu:\n    runs-on: {runs_on}\n    devices: 1\n    {target}\n"
    text += f"suites:\n  unit:\n    pytest: tests\n    {suite}\n{top}\n"
    with pytest.raises(UsageError) as raised:
        parse_config(text.encode(), Path("accelci.yml"))
    return str(raised.value)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("{usse: a/b@v1}", "unknown key 'usse'. Did you mean 'uses'?"),
        ("{run: a, timeout-minute: 1}", "Did you mean 'timeout-minutes'?"),
        ("{name: a}", "Give one of `uses` and `run`"),
        ("{run: a, uses: a/b@v1}", "Give one of `uses` and `run`"),
        ("{uses: a/b}", "OWNER/REPO@REF"),
        ("{uses: $/}", "`.` for the top folder"),
        ("{uses: $/a@v1}", "is not an action"),
        ("""{run: a, if: "${{ secrets.A != '' }}"}""", "test `env.NAME`"),
        ("{run: a, with: {b: c}}", "only an action takes inputs"),
        ("{uses: ./a, shell: sh}", "only a `run` step"),
        ("{run: a, timeout-minutes: 5m}", "whole minutes"),
        ("{run: a, continue-on-error: maybe}", "true, false"),
        ("{run: a, id: accelci}", "is taken"),
        ("{run: a, id: Shared}", "is taken"),
        ("{run: a, id: 1st}", "is not allowed"),
    ],
)
def test_a_step_that_github_would_refuse_is_refused_with_its_line(step, said):
    message = refusal(
        "steps: {after: {id: shared, run: a}}", f"steps:\n      before:\n      - run: a\n      - {step}"
    )

    assert message.startswith("accelci.yml:8: targets.cpu.steps.before")
    assert said in message


@pytest.mark.parametrize(
    ("place", "line", "said"),
    [
        ("top", "on: [push]", "`branches`"),
        ("top", "jobs: {a: b}", "`targets`"),
        ("top", "cache: pip", "`pip-cache`"),
        ("top", "container: ubuntu", "`image`"),
        ("top", "permissions: {id-token: write}", "`steps.permissions`"),
        ("top", "steps: [{run: a}]", "under `before:` or `after:`"),
        ("top", "steps: {uses: a/b@v1}", "`steps.before`"),
        ("top", "steps: {permissions: {id_token: write}}", "Did you mean 'id-token'?"),
        ("top", "steps: {permissions: {id-token: read}}", "Write `write`"),
        ("top", "schedule: [{cron: 0 3 * * *}]", "Give cron lines"),
        ("top", "setup: [{run: a}]", "`setup: |`"),
        ("top", "setup: pip install torch==${{ matrix.torch }}", "$ACCELCI_AXIS_<NAME>"),
        ("top", "control-runs-on: macos-14", "only on Linux"),
        ("target", "container: ubuntu", "`image`"),
        ("target", "options: --ipc=host", "`ipc: host`"),
        ("target", "strategy: {matrix: a}", "`axes`"),
        ("target", "matrix: {a: b}", "`axes`"),
        ("target", "timeout-minutes: 5", "`job-timeout`"),
        ("target", "continue-on-error: true", "`required: false`"),
        ("target", "services: {db: a}", "`steps.before`"),
        ("target", "env: {A: '${{ secrets.A }}'}", "Name the secret in `secrets`"),
        ("target", "image: python:${{ matrix.python }}", "only in `steps`"),
        ("suite", "setup: pip install torch==${{ matrix.torch }}", "$ACCELCI_AXIS_<NAME>"),
        ("suite", "working-directory: ${{ github.workspace }}/tests", "only in `steps`"),
        ("suite", "if: always()", "`when`"),
        ("suite", "uses: a/b@v1", "`steps.before`"),
        ("suite", "steps: []", "at the top level or in a target"),
    ],
)
def test_workflow_syntax_gets_its_counterpart(place, line, said):
    message = refusal(**{place: line})

    assert message.startswith(f"accelci.yml:{ {'target': 5, 'suite': 9, 'top': 10}[place] }: ")
    assert said in message


@pytest.mark.parametrize("labels", ["macOS-14", "windows-latest", "[self-hosted, Windows, X64]"])
def test_other_systems_are_refused(labels):
    assert "accelci.yml:3: targets.cpu.runs-on" in (message := refusal(runs_on=labels))
    assert "only on Linux" in message


def test_a_linux_host_may_have_any_other_label():
    text = b"targets: {cpu: {runs-on: [Linux, windows-wsl], devices: 1}}\nsuites: {a: {pytest: t}}"

    assert parse_config(text, Path("accelci.yml")).targets["cpu"].runs_on == ["Linux", "windows-wsl"]


def test_a_condition_may_hold_the_word_secrets():
    condition = "steps.secrets.outcome == 'success' && contains(github.ref, 'secrets.yml')"
    text = "targets: {cpu: {runs-on: a, devices: 1}}\nsuites: {a: {pytest: t}}\n"
    text += f'steps: {{after: {{uses: $/., if: "{condition}"}}}}'

    assert parse_config(text.encode(), Path("accelci.yml")).steps.after[0].condition == condition
