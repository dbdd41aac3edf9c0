"""Whole runs on emulated devices: targets, pretend hosts, gaps in the emulator, and plain pytest."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
GAPS = """
    import torch_mlu
    from unittest import mock
    CHILD = "import torch_mlu\\ntry: torch_mlu.mlu_in_child()\\nexcept BaseException: pass"

    @pytest.fixture(scope="module")
    def fused(): torch_mlu.mlu_in_fixture()

    def test_fixture_first(fused): pass
    def test_fixture_again(fused): pass

    def test_caught():
        with pytest.raises(BaseException):
            torch_mlu.mlu_caught()

    @pytest.mark.xfail
    def test_xfailed(): torch_mlu.mlu_xfailed()

    def test_child(): subprocess.run([sys.executable, "-c", CHILD], check=True)
    def test_own_environment():
        assert subprocess.run([sys.executable, "-c", CHILD], env={"PYTHONPATH": "lib"}).returncode == 1

    def test_cleared():
        with mock.patch.dict(os.environ, clear=True), pytest.raises(BaseException):
            torch_mlu.mlu_cleared()

    def test_bug_then_finally():
        try: torch.ones(2, device="mlu") + torch.ones(2)
        finally: torch_mlu.mlu_in_finally()

    @pytest.mark.nproc(2)
    def test_bug_on_a_peer(rank):
        assert rank
        torch_mlu.mlu_beside_bug()

    def test_sound(device): assert torch.ones(1, device=device).device.type == "mlu"

    @pytest.mark.nproc(2)
    def test_one_rank(rank, device):
        if rank:
            torch_mlu.mlu_on_rank()
        dist.all_reduce(torch.ones(1, device=device))

    @pytest.mark.nproc(2, nodes=2)
    def test_two_nodes(rank, device):
        assert (device.index, torch.mlu.device_count(), os.environ["GROUP_RANK"]) == (0, 1, str(rank))
        dist.all_reduce(total := torch.ones(1, device=device))
        assert total.item() == 2
"""
LACKED = {
    "test_fixture_first": "in_fixture",
    "test_fixture_again": "in_fixture",
    "test_caught": "caught",
    "test_xfailed": "xfailed",
    "test_child": "in_child",
    "test_own_environment": "in_child",
    "test_cleared": "cleared",
    "test_one_rank": "on_rank",
    "test_import.py": "on_import",
}


def write_gaps(project):
    project.tests(GAPS)
    project.write("test_import.py", "import torch_mlu\ntorch_mlu.mlu_on_import()")


def test_a_gap_is_named_and_is_neither_a_pass_nor_a_failure(project):
    write_gaps(project)
    project.write("lib/helper.py", "")
    project.script("""
        import helper, torch_mlu
        assert (os.environ["LOCAL_RANK"], torch.mlu.device_count()) == ("0", 1)
        if len(sys.argv) > 1:
            torch_mlu.mlu_in_script()
    """)
    project.write(
        "own/check_it.py",
        "import torch_mlu\ndef test_gap(): torch_mlu.mlu_in_command()\ndef test_bug(): assert 0",
    )
    project.tests(
        """
        import torch_mlu

        @pytest.fixture(scope="session")
        def wide():
            yield
            torch_mlu.mlu_in_teardown()

        def test_wide(wide): pass

        @pytest.mark.nproc(1)
        def test_elsewhere(): pass
        """,
        "own/check_wide.py",
    )
    split = {"nproc": 2, "nodes": 2, "env": {"PYTHONPATH": "lib"}}
    project.backend = "mlu"
    project.configure(
        top={"setup": "python -c 'import importlib.util as u; assert u.find_spec(\"torch_mlu\")'"},
        unit={"pytest": "", "nproc": 1, "retries": 1},
        wide={"pytest": "own/check_wide.py", "nproc": 1},
        split={"script": "script.py", **split},
        lacking={"script": "script.py gap", **split},
        own={"run": "python -m pytest own/check_it.py --junitxml=own.xml", "junit": ["own.xml"], "nproc": 1},
    )
    run = project.run("--emulate", "--setup")
    lacked = {**LACKED, "lacking": "in_script", "own.check_it::test_gap": "in_command"}
    lacked |= dict.fromkeys(["test_wide", "(pytest shutdown)"], "in_teardown")
    assert run.outcomes == {
        **dict.fromkeys(lacked, "not-run"),
        **dict.fromkeys(["test_sound", "test_two_nodes", "test_elsewhere", "split"], "passed"),
        **dict.fromkeys(
            ["own.check_it::test_bug", "own", "test_bug_then_finally", "test_bug_on_a_peer"], "failed"
        ),
    }
    for name, feature in lacked.items():
        assert f"emulator lacks torch_mlu.mlu_{feature}" in run.case(name).reason
    assert run.result.emulated and not run.result.unaccounted_suites()
    assert "mlu (emulated): 4 passed" in run.output and "--target mlu --emulate" in run.output


def test_plain_pytest_emulates_in_its_own_process_and_in_ranks(project):
    write_gaps(project)
    run = project.pytest("--accelci-emulate=mlu")
    assert run.code == 1 and "2 failed, 2 passed, 9 skipped" in run.output and "not on hardware" in run.output
    for name, feature in LACKED.items():
        assert f"{name} did not run: accelci's emulator lacks torch_mlu.mlu_{feature}" in run.output


def test_the_demos_bug_fails_on_an_emulated_target_that_doctor_passes(project):
    shutil.copytree(ROOT / "examples/emulation", project.path, dirs_exist_ok=True)
    run = project.accelci("run", "--emulate")
    assert (run.code, run.result.target) == (1, "npu-emulated")
    assert "same device" in run.case("test_causal_mask").failures[0].message
    doctor = project.accelci("doctor", "--target", "npu-emulated")
    assert (doctor.code, "can run tests on emulated devices" in doctor.output) == (0, True)


def test_a_torch_that_is_too_old_is_the_hosts_fault(project):
    project.write("old/torch.py", "__version__ = '2.9.1'")
    run = project.accelci(
        "doctor", "--backend", "npu", "--emulate", env={"PYTHONPATH": str(project.path / "old")}
    )
    assert (run.code, "torch 2.13 or later" in run.output) == (3, True)


def test_each_node_has_its_own_mask_where_the_runtime_reads_it_on_import(project):
    project.simulate("npu", 2, reads_mask="import")
    project.script("""
        import simulated_runtime
        assert simulated_runtime.visible() == [rank] and os.environ["ACCELCI_DEVICES"] == str(rank)
    """)
    project.configure(split={"script": "script.py", "nproc": 2, "nodes": 2})
    run = project.run()
    assert (run.code, run.result.emulated) == (0, False)
