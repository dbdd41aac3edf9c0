import json
from pathlib import Path

from support.github import events
from support.github.flow import Repository
from support.tools import git

CONFIG = """
setup: pip install -r requirements.txt
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1, axes: {python: ["3.12", "3.14"]}}
  boxed: {backend: cpu, runs-on: ubuntu-latest, devices: 1, image: python}
  bare: {backend: cpu, runs-on: ubuntu-latest, devices: 1, setup: ""}
  cuda: {runs-on: [self-hosted, cuda], devices: 1}
suites:
  unit: {pytest: tests, nproc: 1}
"""


def test_keys_follow_the_dependencies_and_outsiders_save_nothing(github, in_empty_folder):
    repository = Repository(github, CONFIG)
    git("init")

    def caches(event, file="requirements.txt", text="torch"):
        Path(file).write_text(text)
        git("add", file)
        return {
            entry["name"]: entry["pip-cache"]
            for entry in repository.start(event).matrix
            if entry["pip-cache"]
        }

    first = caches(events.push(github))
    assert list(first) == ["cpu (python 3.12)", "cpu (python 3.14)"]
    older, newer = first.values()
    assert older["prefix"] != newer["prefix"]
    assert caches(events.push(github), "lib.py") == first
    changed = caches(events.push(github), text="numpy")["cpu (python 3.12)"]
    assert changed["key"] != older["key"]
    assert older["key"].startswith(changed["prefix"])
    assert changed["save"]
    for event in (
        events.push_to_pull(github, repo=events.FORK, author="visitor"),
        events.merge_queue(github),
    ):
        assert {cache["save"] for cache in caches(event).values()} == {False}

    prefixes = {older["prefix"]}
    for own in ("setup: pip install a", "setup: pip install $B", "setup: pip install $B, env: {B: c}"):
        Path("accelci.yml").write_text(CONFIG.replace("nproc: 1", f"nproc: 1, {own}"))
        found = caches(events.push(github))
        prefixes.add(found["cpu (python 3.12)"]["prefix"])
    assert (len(prefixes), "bare" in found) == (4, True)

    Path("accelci.yml").write_text(CONFIG + "pip-cache: false")
    assert not caches(events.push(github))


def test_under_act_the_second_run_has_the_first_ones_downloads(github, consumer, tmp_path):
    cache, seen = tmp_path / "pip", tmp_path / "seen"
    config = {
        "setup": f"mkdir -p {cache}; ls {cache} >> {seen}; touch {cache}/torch.whl",
        "lint": {"enabled": False},
        "targets": {"cpu": {"runs-on": "ubuntu-latest", "devices": 1}},
        "suites": {"quick": {"run": "true", "nproc": 1}},
    }
    consumer.commit({"accelci.yml": json.dumps(config)})

    for expected in ("", "torch.whl\n"):
        finished = consumer.run(events.push(github), options=["--env", f"PIP_CACHE_DIR={cache}"])
        (cache / "torch.whl").unlink()

        assert (finished.jobs["cpu"], seen.read_text()) == ("success", expected)
