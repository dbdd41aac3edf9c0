"""A test ends clean or fails for it, so that nothing which it leaves on a device fails the next."""

import pytest
from support.suites import outcomes_by_suite, pytest_in

from accelci.results import FailureKind

HEADER = """\
import gc, os, unittest
import pytest, torch
from simulated_runtime import launch
"""


@pytest.mark.parametrize("backend", ["cuda", "npu"])
def test_an_error_on_any_started_device_fails_the_test_that_caused_it(project, backend):
    project.simulate(backend, 2)
    text = f"""
        def on(index): return torch.ones(1, device=f"{backend}:{{index}}")
        def use(index): on(index); torch.{backend}.synchronize(index)

        def test_current(): launch("assert", on(0))
        def test_other(): launch("assert", on(1))
        def test_then_skips(): launch("assert", on(0)); pytest.skip()
        def test_sound(): use(0); use(1)

        @pytest.mark.nproc(2)
        def test_one_rank(rank): rank and launch("assert", on(rank))
        @pytest.mark.nproc(2)
        def test_sound_ranks(rank): use(rank)
    """
    project.write("test_it.py", text, HEADER)
    project.configure(unit=pytest_in(".", nproc=2, retries=int(backend == "cuda")))
    run = project.run()
    guilty = ["test_current", "test_other", "test_then_skips", "test_one_rank"]
    sound = ["test_sound", "test_sound_ranks"]
    assert (run.code, run.outcomes) == (1, dict.fromkeys(guilty, "failed") | dict.fromkeys(sound, "passed"))
    for name in guilty:
        (failure,) = run.case(name).failures
        assert "device-side assert" in failure.message
    assert run.case("test_one_rank").failures[0].ranks == (1,)


def test_a_failure_before_a_blocked_synchronisation_is_reported_alone_and_before_the_time_out(project):
    project.simulate("cuda", 3)
    text = """
        def test_fails(device, rank):
            if rank == 0:
                launch("endless", torch.ones(1, device=device))
            raise ArithmeticError("the loss is NaN")

        def test_next(device):
            torch.ones(1, device=device)
            torch.cuda.synchronize()
    """
    project.write("single/test_it.py", text, HEADER)
    project.write("ranks/test_it.py", text, f"{HEADER}pytestmark = pytest.mark.nproc(2)\n")
    # Waiting for this time-out would outlast the wait for the run.
    project.configure(3, **{name: pytest_in(name, nproc=1, timeout=3600) for name in ("single", "ranks")})
    run = project.run()
    expected = {"test_fails": "failed", "test_next": "passed"}
    assert outcomes_by_suite(run) == {"single": expected, "ranks": expected}
    failures = [(each.kind, each.message) for case in run.result.cases for each in case.failures]
    assert failures == [(FailureKind.ERROR, "ArithmeticError: the loss is NaN")] * 2


GARBAGE = """
    class Trainer:
        def __init__(self):
            self.weights, self.callbacks = torch.ones(1000, device="cuda"), [self]

    def aged():
        trainer = Trainer()
        gc.collect()  # moves it to the oldest generation
        return trainer

    @pytest.fixture(autouse=True)
    def starts_with_free_memory(request):
        print(os.getpid(), file=open("pids", "a"), flush=True)
        assert request.cls is TestShared or torch.cuda.memory_allocated() == 0

    @pytest.fixture
    def trainer(): return aged()

    @pytest.fixture(scope="class")
    def shared(): return aged()

    def test_young(): Trainer()
    def test_old(): aged()
    def test_in_a_fixture(trainer): ...
    def test_fails_young(): trainer = Trainer(); raise KeyError
    def test_fails_old(): trainer = aged(); raise KeyError
    @pytest.mark.xfail(raises=KeyError)
    def test_xfails(trainer): raise KeyError
    def test_skips(): trainer = aged(); pytest.skip()

    class TestShared:
        def test_first(self, shared): ...
        def test_second(self, shared): ...

    class TestAttribute(unittest.TestCase):
        def test_on_self(self): self.trainer = aged()

    def test_last(): ...
"""


def test_garbage_that_holds_device_memory_is_freed_before_the_next_test(project):
    project.simulate("cuda", 1)
    project.write("single/test_it.py", GARBAGE, HEADER)
    project.write("ranks/test_it.py", GARBAGE, f"{HEADER}pytestmark = pytest.mark.nproc(1)\n")
    config = {"nproc": 1, "find-culprits": False}
    project.configure(
        1,
        single=pytest_in("single", **config),
        ranks=pytest_in("ranks", "-k 'not fails'", **config),
    )
    run = project.run()
    failed = [(case.name, case.failures[0].message) for case in run.result.cases if case.failures]
    assert failed == [(f"test_it.py::test_fails_{age}", "KeyError") for age in ("young", "old")]
    assert len(run.result.cases) == 19
    for folder in ("single", "ranks"):  # a new process would have hidden a leak
        assert len(set((project.path / folder / "pids").read_text().split())) == 1


def test_a_gang_is_replaced_only_once_its_ranks_hold_different_groups(project):
    project.tests(
        """
        pytestmark = pytest.mark.nproc(2)

        @pytest.fixture(autouse=True)
        def noted(request, rank):
            Path(f"{request.node.name}-{rank}").write_text(str(os.getpid()))

        def test_all_make_one(): dist.new_group([0, 1])

        def test_one_makes_one(rank):
            if rank == 1:
                dist.new_group([1], use_local_synchronization=True)

        def test_one_destroys_one(rank):
            group = dist.new_group([0, 1])
            dist.barrier(group)
            if rank == 0:
                dist.destroy_process_group(group)

        def test_last(): dist.barrier(dist.new_group([0, 1]))
        """
    )
    project.configure(unit=pytest_in(".", timeout=60))
    run = project.run()
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 4)
    pids = [(project.path / f"{name}-0").read_text() for name in run.outcomes]
    assert [pids.index(pid) for pid in pids] == [0, 0, 2, 3]


MODEL = """
    import gc
    def model():
        cycle = [torch.ones(1000, device="cuda")]
        cycle.append(cycle)
        return cycle
"""
KEPT_ALIVE = {
    "raised": "def test_a(): m = model(); raise KeyError",
    "asserted": "def test_a(): m = model(); assert 0",
    "no-cycle": "def test_a(): m = torch.ones(1, device='cuda'); assert 0",
    "xfailed": "@pytest.mark.xfail\n    def test_a(): m = model(); assert 0",
    "fixture": "@pytest.fixture\n    def m(): return model()\n    def test_a(m): assert 0",
    "dropped": "cache = []\n    def test_0(): cache.append(model())\n    def test_a(): cache.clear()",
}


def test_garbage_is_freed_after_a_failure_and_when_a_later_test_drops_it(project):
    project.simulate("cuda", 1)
    for name, text in KEPT_ALIVE.items():
        check = "def test_next(): assert torch.cuda.memory_allocated() == 0"
        project.tests(f"{MODEL}    {text}\n    {check}", f"{name}/test_it.py")
    project.configure(
        1, **{name: pytest_in(name, nproc=1, **{"find-culprits": False}) for name in KEPT_ALIVE}
    )
    cases = project.run().result.cases
    assert [case.suite for case in cases if case.name.endswith("test_next") and case.failures] == []


@pytest.mark.parametrize("end", ["", "sys.exit(0)"])
def test_a_kernel_that_fails_after_a_scripts_last_line_fails_the_script(project, end):
    project.simulate("cuda", 2)
    text = "from simulated_runtime import launch\ntorch.cuda.set_device(rank)\n"
    project.script(f"{text}if rank: launch('assert', torch.ones(1, device='cuda'))\n{end}")
    project.configure(script={"script": "script.py", "nproc": 2, "retries": 1})
    run = project.run()
    (failure,) = run.case("script").failures
    assert (run.code, failure.ranks, "device-side assert" in failure.message) == (1, (1,), True)


@pytest.mark.parametrize("warm", [True, False])
def test_a_kernel_that_fails_after_a_commands_program_has_ended_fails_the_command(project, warm):
    project.simulate("cuda", 1)
    project.write("guilty.py", "launch('assert', torch.ones(1, device='cuda'))", HEADER)
    project.write("sound.py", "torch.ones(1, device='cuda')", HEADER)
    # Tests of device-side asserts leave them to a child, whose device then stays in error.
    project.write(
        "parent.py", "import subprocess, sys; subprocess.run([sys.executable, 'guilty.py'], check=True)"
    )
    guilty = {"alone": "python guilty.py", "first": "python guilty.py; true", "rank": "torchrun guilty.py"}
    sound = {"sound": "python sound.py", "parent": "python parent.py"}
    project.configure(
        1, **{name: {"run": run, "nproc": 1, "warm": warm} for name, run in (guilty | sound).items()}
    )
    run = project.run()
    assert run.outcomes == dict.fromkeys(guilty, "failed") | dict.fromkeys(sound, "passed")
    assert all("device-side assert" in run.case(name).attempts[0].output[0].text for name in guilty)
