"""A suite's artifacts on their way through the real action, run by act."""

import io
import zipfile

from support.github import events

from accelci.results import ARTIFACTS_INDEX

CONFIG = """
lint: {enabled: false}
secrets: HUB_TOKEN
targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
suites:
  fails:
    setup: echo WORD=traced >> $GITHUB_ENV
    run: |
      echo "$WORD with $HUB_TOKEN" > .trace
      echo '{' > "$ACCELCI_ARTIFACTS/results.json"
      touch "$ACCELCI_ARTIFACTS/$HUB_TOKEN.txt"
      exit 1
    nproc: 1
    artifacts: [.trace, absent.xml]
"""


def unzip(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def test_a_failed_suites_artifact_arrives_apart_from_the_results_and_is_linked(github, consumer):
    consumer.commit({"accelci.yml": CONFIG})

    finished = consumer.run(events.push_to_pull(github), options=["--secret", "HUB_TOKEN=hub-secret-value"])

    assert (finished.jobs["cpu"], finished.jobs["accelci gate"]) == ("failure", "failure")
    uploads = {name: unzip(data) for name, data in github.run_artifacts(finished.run["id"]).items()}
    files = uploads["accelci-files-cpu-1"]
    assert "fails/absent.xml" in files.pop(ARTIFACTS_INDEX)
    assert files == {
        "fails/.trace": "traced with ***\n",
        "fails/nproc-1/results.json": "{\n",
        "fails/nproc-1/___.txt": "",
    }
    assert not any("artifacts" in name for name in uploads["accelci.result.cpu.1"])
    assert "hub-secret-value" not in str(uploads)
    (upload,) = (each for each in github.artifacts if each["name"] == "accelci-files-cpu-1")
    link = f"/actions/runs/{finished.run['id']}/artifacts/{upload['id']}"
    (comment,) = github.bot_comments()
    assert "1 failure on cpu" in comment
    assert "📎 3 artifacts, and 1 left out" in comment
    assert f"{link})" in comment
    assert link in uploads["accelci-html-report-1"]["report.html"]
