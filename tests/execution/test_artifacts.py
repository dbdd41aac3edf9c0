"""A suite's `artifacts`, and the folder in ACCELCI_ARTIFACTS."""

import shutil
import signal

from support.project import wait_until

from accelci.results import ARTIFACTS_FOLDER, ARTIFACTS_INDEX


def shell(command, *artifacts, **keys):
    return {"run": command, "nproc": 1, "artifacts": list(artifacts), **keys}


def kept(project):
    top = project.out / ARTIFACTS_FOLDER
    files = (path for path in top.rglob("*") if path.is_file() and path.name != ARTIFACTS_INDEX)
    return {str(path.relative_to(top)): path.read_text().strip() for path in files}


def left_out(run):
    return {file.name: file.reason for file in run.result.artifacts.files if file.reason}


def test_each_suite_width_and_attempt_keeps_its_own_file_and_none_of_an_earlier_run(project):
    project.write("traces/old.json", "stale")
    project.write("never.xml", "stale")
    project.configure(
        widths=shell("echo $PET_NPROC_PER_NODE > same.txt; sleep 0.2", "same.txt", nproc=[1, 2]),
        fails=shell("echo x >> tries; wc -l < tries > same.txt; false", "*.txt", "never.xml", retries=1),
        traces=shell(
            "mkdir traces/a; cd traces; touch a/1 a/2.tmp .hidden ../.cov", "traces/**", "!**/*.tmp", ".cov"
        ),
    )
    run = project.run()
    assert run.code == 1
    assert kept(project) == {
        "widths/nproc-1/same.txt": "1",
        "widths/nproc-2/same.txt": "2",
        "fails/same.txt": "1",
        "fails/same~2.txt": "2",
        "traces/traces/a/1": "",
        "traces/.cov": "",
    }
    assert left_out(run) == {"fails/never.xml": "this run wrote no such file"}
    assert "Artifacts in accelci-results/accelci-artifacts: 6 files, 8 B; 1 left out" in run.output
    assert (project.path / "traces/a/1").exists(), "the originals stay"

    project.configure(none=shell("true"))
    assert (project.run().result.artifacts, (project.out / ARTIFACTS_FOLDER).exists()) == (None, False)


def test_a_later_run_removes_the_copies_and_no_file_of_the_users(project):
    project.configure(s=shell("mkdir -p a/b; echo 1 > a/b/trace; echo 2 > 'a/x:y'", "a"))
    assert [project.run().code for _ in range(2)] == [0, 0]
    (notes := project.out / ARTIFACTS_FOLDER / "s/a/notes.txt").write_text("mine")
    refused = project.accelci("run")
    assert (refused.code, "Move it away" in refused.output) == (2, True)
    assert [path for path in project.out.rglob("*") if path.is_file()] == [notes]


def test_the_copies_of_a_killed_job_are_removed_too(project):
    project.configure(a=shell("touch log", "log"), b=shell("touch started; sleep 600", needs="a"))
    process = project.start("run")
    wait_until((project.path / "started").exists)
    process.kill()
    project.finish(process)
    assert kept(project) == {"a/log": ""}
    project.configure(a=shell("true"))
    assert (project.run().code, kept(project)) == (0, {})


def test_the_users_logs_are_kept_from_the_folder_that_has_ours(project):
    project.configure(s=shell("echo printed; echo 1 > accelci-results/logs/train.log", "accelci-results"))
    assert project.run().code == 0
    assert kept(project) == {"s/accelci-results/logs/train.log": "1"}


def test_links_odd_names_and_the_limit(project, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/private").write_text("private")
    command = f"""
        mkdir out; echo real > real; cd out
        ln -s ../real inside; ln -s {tmp_path}/outside/private file; ln -s {tmp_path}/outside ../folder
        ln -s . loop; ln -s nowhere dangling; mkfifo pipe
        ln -s {tmp_path}/outside/private "$ACCELCI_ARTIFACTS/link"
        echo 1 > 'a::b'; echo 22 > 'a?*b'; echo 3 > $'bad\\xff\\n'
        head -c 1100000 /dev/zero > big
    """
    project.configure(top={"max-artifact-mib": 1}, s=shell(command, "out", "folder/*"))
    run = project.run()
    assert run.code == 0
    assert kept(project) == {
        "s/out/inside": "real",
        "s/out/a__b": "1",
        "s/out/a__b~2": "22",
        "s/out/bad__": "3",
    }
    reasons = left_out(run)
    assert {name for name, why in reasons.items() if "leaves" in why} == {
        "s/out/file",
        "s/folder",
        "s/nproc-1/link",
    }
    assert "at most 1 MiB" in reasons["s/out/big"]
    assert {"s/out/loop", "s/out/dangling", "s/out/pipe"} < reasons.keys()
    assert "s/out/big\t1100000\t" in (project.out / ARTIFACTS_FOLDER / ARTIFACTS_INDEX).read_text()


def test_they_are_kept_after_a_time_out_a_cancel_and_a_failed_setup(project):
    stuck = 'echo a > log; echo b > "$ACCELCI_ARTIFACTS/own"; touch started; sleep 600'
    project.configure(s=shell(stuck, "log"))
    process = project.start("run")
    wait_until((project.path / "started").exists)
    process.send_signal(signal.SIGINT)
    assert project.finish(process).result.artifacts.count == 2
    assert kept(project) == {"s/log": "a", "s/nproc-1/own": "b"}

    project.configure(s=shell(stuck, "log", timeout=project.idle(0.3)))
    assert project.run().outcomes == {"s": "timed-out"}
    assert kept(project) == {"s/log": "a", "s/nproc-1/own": "b"}

    project.configure(top={"setup": "echo c > log; false"}, s=shell("true", "log"))
    assert (project.run("--setup").code, kept(project)) == (1, {"s/log": "c"})


def test_an_artifact_is_listed_in_reports_and_never_read_as_results(project):
    junit = '<testsuite><testcase name="a"><failure/></testcase></testsuite>'
    command = f"echo '{{' | tee results.json evidence.json lint.json; echo '{junit}' > '[a](b)`.xml'"
    project.configure(s=shell(command, "*.json", "*.xml"))
    assert project.run().code == 0
    shutil.copytree(project.out, project.path / "all/results")
    shutil.copytree(project.out / ARTIFACTS_FOLDER, project.path / "all/downloaded")
    assert project.accelci("gate", "all").code == 0
    report = project.accelci("report", "all", "--markdown", "comment.md", "--html", "report.html")
    assert (report.code, "cannot be read" in report.output, "not a whole" in report.output) == (
        0,
        False,
        False,
    )
    assert "Artifacts of cpu: 4 files" in report.output
    comment = (project.path / "comment.md").read_text()
    assert ("📎 4 artifacts" in comment, "``s/[a](b)`.xml``" in comment.replace(" ", "")) == (True, True)
    assert "s/evidence.json" in (project.path / "report.html").read_text()


def test_ranks_get_the_folder_under_accelci_and_under_plain_pytest(project):
    project.tests(
        """
        @pytest.mark.nproc(2)
        def test_writes(rank):
            Path(os.environ["ACCELCI_ARTIFACTS"], f"rank{rank}").write_text("x")
        """
    )
    project.configure(s={"pytest": "--junitxml=own.xml", "artifacts": "own.xml"})
    assert project.run().code == 0
    assert kept(project).keys() == {"s/nproc-2/rank0", "s/nproc-2/rank1", "s/own.xml"}
    project.env["ACCELCI_ARTIFACTS"] = ""
    assert project.pytest().code == 0
    folder = project.path / ".pytest_cache/d/accelci-artifacts"
    assert {path.name for path in folder.iterdir()} == {"rank0", "rank1"}
