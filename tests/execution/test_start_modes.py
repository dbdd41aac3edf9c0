"""Ranks start in the fastest mode that works, and a mode's fault is never blamed on the host."""

import pytest

SEES_ITS_LEASE = """
    import simulated_runtime
    assert simulated_runtime.visible() == [int(index) for index in os.environ["ACCELCI_DEVICES"].split(",")]
    torch.ones(1, device=f"{sys.argv[1]}:{rank}")
    print(simulated_runtime._imported_in, file=open("importers", "a"))
"""


def run_scripts(project, device_type, widths, env=None):
    project.script(SEES_ITS_LEASE)
    suites = {f"s{n}": {"script": f"script.py {device_type}", "nproc": w} for n, w in enumerate(widths)}
    project.configure(2, **suites)
    run = project.run(env=env)
    assert (run.code, [fault for fault in run.result.faults if fault.device]) == (0, [])
    return set((project.path / "importers").read_text().split())


@pytest.mark.parametrize(("how", "on"), [("crash", None), ("raise", [1])])
def test_a_fork_that_fails_on_some_ranks_or_all_gives_way_to_a_cold_start(project, how, on):
    project.simulate("cuda", 2).misbehave(forks=how, forks_on=on)
    assert len(run_scripts(project, "cuda", [2])) == 2


def test_a_fork_that_hangs_gives_way_long_before_the_time_out(project):
    project.simulate("cuda", 2).misbehave(forks="hang", forks_on=[0])
    # Waiting for this time-out would outlast the wait for the run.
    env = {"ACCELCI_PREFLIGHT_TIMEOUT": "3600", "ACCELCI_FORK_TIMEOUT": str(project.idle(2))}
    assert len(run_scripts(project, "cuda", [2], env)) == 2


def test_an_import_that_crashes_with_every_device_hidden_is_made_under_the_mask(project):
    project.simulate("cuda", 2).misbehave(hidden_import="crash")
    assert len(run_scripts(project, "cuda", [2])) == 1


def test_rocms_zygote_has_no_mask_that_contradicts_its_own(project):
    project.simulate("rocm", 3)
    assert len(run_scripts(project, "cuda", [2, 1], {"CUDA_VISIBLE_DEVICES": "0,1"})) == 1


@pytest.mark.parametrize("backend", ["npu", "mlu"])
def test_one_import_serves_every_mask(project, backend):
    project.simulate(backend, 2)
    assert len(run_scripts(project, backend, [2, 1, 1])) == 1


def test_a_driver_that_read_its_mask_on_import_is_caught_although_torch_counts_right(project):
    project.simulate("npu", 2, reads_mask="import natively")
    assert len(run_scripts(project, "npu", [2, 1])) == 2
