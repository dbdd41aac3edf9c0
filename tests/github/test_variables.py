import pytest
from support.github.flow import accelci
from support.tools import git

from accelci.github.variables import current_commit, run_attempt


@pytest.mark.parametrize(
    ("text", "attempt"),
    [
        ("3", 3),
        (" 12\n", 12),
        ("", 1),
        ("two", 1),
        ("0", 1),
        ("-4", 1),
        ("2.5", 1),
        ("²", 1),
        ("9" * 5000, 1),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_bad_run_attempt_counts_as_the_first(monkeypatch, tmp_path, text, attempt):
    monkeypatch.setenv("GITHUB_RUN_ATTEMPT", text)
    env = {"GITHUB_OUTPUT": str(tmp_path / "output"), "RUNNER_TEMP": str(tmp_path)}

    assert run_attempt() == attempt
    assert accelci("action", "prepare", "lint", env=env).exit_code == 0
    assert f"accelci.lint.all.{attempt}\n" in (tmp_path / "output").read_text()


def test_the_current_commit_is_githubs_or_else_the_checkouts(in_empty_folder, monkeypatch):
    assert current_commit() == ""
    git("init")
    assert current_commit() == ""
    git("commit", "--allow-empty", "-m", "first")
    assert current_commit() == git("rev-parse", "HEAD")
    monkeypatch.setenv("GITHUB_SHA", "ab" * 20)
    assert current_commit() == "ab" * 20
