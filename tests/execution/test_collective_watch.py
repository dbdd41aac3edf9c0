"""The watch over collectives, on real gloo ranks. Each run holds many samples, since most of them sleep."""

import pytest
from support.tools import OTHER_PYTHONS

from accelci.results import FailureKind

# Longer than the watch needs to confirm a deadlock.
PREAMBLE = """
import threading
from datetime import timedelta
pytestmark = pytest.mark.nproc(2)
PAUSE = 3.5
"""


def run_samples(project, text, *arguments, **suites):
    project.write("test_it.py", text, header=project.tests(PREAMBLE).read_text())
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    common = {"timeout": 100, "find-culprits": False}
    suites = {"samples": {"pytest": "test_it.py"}, **suites}
    project.configure(12, **{name: common | suite for name, suite in suites.items()})
    return project.run(*arguments)


def kinds(run):
    """Return each case's first kind of failure, or else its outcome."""
    return {
        name: run.case(name).failures[0].kind.value if outcome == "failed" else outcome
        for name, outcome in run.outcomes.items()
    }


def test_each_kind_of_fault_fails_its_own_test_and_shows_the_ranks_side_by_side(project):
    run = run_samples(
        project,
        """
        @pytest.mark.nproc(3)
        def test_reduce_op(rank):
            dist.broadcast(torch.zeros(7), 1)  # agreed
            if rank == 1:
                dist.all_reduce(torch.ones(2, 3), dist.ReduceOp.MIN)  # odd one
            else:
                dist.all_reduce(torch.ones(6), dist.ReduceOp.MAX)  # the others

        def test_dtype_from_any(rank):
            dist.send(torch.ones(2), 0) if rank else dist.recv(torch.ones(2, dtype=torch.int32))

        @pytest.mark.nproc(3)
        def test_cycle(rank):
            dist.recv(torch.ones(1), (rank + 1) % 3, tag=4)

        def test_future(rank):
            work = dist.all_reduce(torch.ones(1), async_op=True) if rank else dist.irecv(torch.ones(1), 1)
            (work.get_future() if rank else work).wait()

        def test_two_groups(rank):
            dist.barrier([dist.new_group(), dist.new_group()][rank])

        def test_joins_a_blocked_thread(rank):
            thread = threading.Thread(target=dist.recv, args=(torch.ones(1), 1 - rank))
            thread.start()
            thread.join()

        @pytest.mark.nproc(3)
        def test_one_receive_for_two_sends(rank):
            if rank:
                work = dist.isend(torch.ones(1), 0)
            dist.barrier()
            work.wait() if rank else dist.recv(torch.ones(1))
            dist.barrier()

        def test_forgotten_receive(rank):
            if rank:
                pytest.forgotten = dist.irecv(torch.ones(3), 0)

        def test_sound():
            dist.barrier()
        """,
    )
    assert kinds(run) == {
        "test_reduce_op": "mismatch",
        "test_dtype_from_any": "mismatch",
        "test_cycle": "deadlock",
        "test_future": "deadlock",
        "test_two_groups": "deadlock",
        "test_joins_a_blocked_thread": "deadlock",
        "test_one_receive_for_two_sends": "deadlock",
        "test_forgotten_receive": "leftover",
        "test_sound": "passed",
    }
    agreed, odd, others = (project.line_of("test_it.py", f"# {x}") for x in ("agreed", "odd", "the others"))
    (failure,) = run.case("test_reduce_op").failures
    assert (failure.ranks, failure.path, failure.line) == ((0, 1, 2), "test_it.py", others)
    rows = [" ".join(line.split()) for line in failure.detail.splitlines()]
    assert [rows[0], *rows[-4:]] == [
        "ranks 0, 2 rank 1",
        "agreed broadcast(float32[7], root 1) broadcast(float32[7], root 1)",
        f"test_it.py:{agreed} test_it.py:{agreed}",
        "differs all_reduce(float32[6], max) all_reduce(float32[6], min)",
        f"test_it.py:{others} test_it.py:{odd}",
    ]
    assert "rank 2 waits in recv(float32[1], from 0, tag 4)" in run.case("test_cycle").failures[0].message
    assert "rank 0 finished the test" in run.case("test_forgotten_receive").failures[0].message


def test_faults_in_the_calls_that_torch_makes_itself_name_the_users_line(project):
    run = run_samples(
        project,
        """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import DTensor, Partial
        from torch.nn.parallel import DistributedDataParallel

        def test_ddp_deadlock(rank):
            model = DistributedDataParallel(torch.nn.Linear(3, 5))
            if rank:
                dist.recv(torch.ones(1), 0)
            model(torch.ones(3)).sum().backward()  # in ddp

        def test_ddp_mismatch(rank):
            model = DistributedDataParallel(torch.nn.Linear(3, 5))
            if rank:
                dist.all_reduce(torch.ones(20), dist.ReduceOp.MAX)
            else:
                model(torch.ones(3)).sum().backward()  # against max

        def test_fsdp_deadlock(rank):
            model = fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (2,)))
            if rank:
                dist.recv(torch.ones(1), 0)
            model(torch.ones(4))  # in fsdp

        def test_dtensor_deadlock(rank):
            partial = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (2,)), [Partial()])
            if rank:
                dist.recv(torch.ones(1), 0)
            partial.full_tensor()  # in dtensor
        """,
    )
    expected = {
        "test_ddp_deadlock": (FailureKind.DEADLOCK, "# in ddp"),
        "test_ddp_mismatch": (FailureKind.MISMATCH, "# against max"),
        "test_fsdp_deadlock": (FailureKind.DEADLOCK, "# in fsdp"),
        "test_dtensor_deadlock": (FailureKind.DEADLOCK, "# in dtensor"),
    }
    for name, (kind, comment) in expected.items():
        failure = run.case(name).failures[0]
        assert (failure.kind, failure.line) == (kind, project.line_of("test_it.py", comment)), name


def test_a_wait_that_will_end_raises_no_alarm(project):
    run = run_samples(
        project,
        """
        def swap(rank, start_answer):
            '''Both ranks wait in a receive, until another thread of rank 0 sends.'''
            answer = None if rank else start_answer(lambda: dist.send(torch.ones(1), 1))
            dist.recv(torch.ones(1), 1 - rank)
            dist.send(torch.ones(1), 0) if rank else answer.join()

        def started(thread):
            thread.start()
            return thread

        def test_slow_rank(rank):
            time.sleep(PAUSE * rank)
            dist.all_reduce(torch.ones(1))

        def test_timer(rank):
            swap(rank, lambda send: started(threading.Timer(PAUSE, send)))

        def test_join_with_a_time_out(rank):
            receiver = started(threading.Thread(target=dist.recv, args=(torch.ones(1), 1 - rank)))
            receiver.join(PAUSE)
            dist.send(torch.ones(1), 1 - rank)
            receiver.join()

        def test_join_of_a_free_thread(rank):
            receiver = started(threading.Thread(target=dist.recv, args=(torch.ones(1), 1 - rank)))
            started(threading.Timer(PAUSE, lambda: None)).join()
            dist.send(torch.ones(1), 1 - rank)
            receiver.join()

        def test_debugger(rank):
            import pdb
            if rank:
                types = ["sh", "-c", f"sleep {PAUSE}; echo continue"]
                with subprocess.Popen(types, stdout=subprocess.PIPE, text=True) as typist:
                    pdb.Pdb(stdin=typist.stdout, stdout=sys.stderr, nosigint=True).set_trace()
                    dist.barrier()
            else:
                dist.barrier()

        def test_stopped_rank_stays_stopped(rank):
            def stop_then(send):
                time.sleep(0.3)
                with subprocess.Popen(f"sleep {PAUSE}; touch woken; kill -CONT {os.getpid()}", shell=True):
                    signal.raise_signal(signal.SIGSTOP)
                    woken.append(Path("woken").exists())
                send()
            woken = []
            swap(rank, lambda send: started(threading.Thread(target=stop_then, args=(send,))))
            assert all(woken)

        def test_expected_time_out(rank):
            group = dist.new_group(timeout=timedelta(seconds=PAUSE))
            with pytest.raises(RuntimeError):
                dist.recv(torch.ones(1), 1 - rank, group)

        def test_expected_time_out_of_one_wait(rank):
            work = dist.irecv(torch.ones(1), 1 - rank, dist.new_group())
            with pytest.raises(RuntimeError):
                work.wait(timedelta(seconds=PAUSE))

        def test_expected_error(rank):
            with pytest.raises(RuntimeError, match="invalid root"):
                dist.group.WORLD.broadcast(torch.ones(1 + rank), 5)
            dist.barrier()

        @pytest.mark.nproc(3)
        def test_messages_from_any(rank):
            if rank:
                dist.send(torch.ones(rank), 0, tag=rank)
                dist.send(torch.ones(4), 0)
            else:
                for size in (1, 2):
                    dist.recv(torch.ones(size), tag=size)
                dist.recv(torch.ones(4), 3 - dist.recv(torch.ones(4)))
        """,
    )
    assert (run.code, set(run.outcomes.values()), len(run.outcomes)) == (0, {"passed"}, 10)


def test_torch_behaves_as_it_does_without_the_watch(project):
    project.script(
        """
        import datetime, gc, json, weakref
        from torch._dynamo.utils import counters
        seen = {}

        class Done(dist.Work):
            def wait(self, timeout=None):
                seen["waits"] = seen.get("waits", 0) + 1
                return True

        class Unfinished(dist.Work):
            def wait(self, timeout):
                return super().wait(timeout)

        class Doubling(dist.ProcessGroup):
            def allreduce(self, tensors, options=None):
                tensors[0].mul_(2)
                return Done()

            def getBackendName(self):
                return "doubling"

        def step(x):
            x = x.sin()
            dist.all_reduce(x)
            work = dist.broadcast(x, 0, async_op=True)
            work.wait()
            return x.cos()

        dist.init_process_group("gloo")
        compiled = torch.compile(step, backend="eager")
        seen["compiled"] = [compiled(torch.ones(2)).tolist() for _ in range(3)]
        seen["graph breaks"] = sum(counters["graph_break"].values())
        seen["graphs"] = counters["stats"]["unique_graphs"]

        gc.disable()
        for is_async in (False, True):
            tensor = torch.ones(3)
            alive = weakref.ref(tensor)
            work = dist.all_reduce(tensor, async_op=is_async)
            work and work.wait()
            del tensor, work
            deadline = time.monotonic() + 10  # gloo's thread lets go of it a little later
            while alive() is not None and time.monotonic() < deadline:
                time.sleep(0.01)
            seen[f"freed {is_async}"] = alive() is None

        create = lambda store, rank, size, timeout: Doubling(rank, size)
        dist.Backend.register_backend("doubling", create, devices=["cpu"])
        tensor = torch.ones(1 + rank)
        dist.all_reduce(tensor, group=dist.new_group(backend="doubling"))
        seen["doubled"] = tensor.tolist()
        for method in (lambda: Unfinished().wait(datetime.timedelta(seconds=0.01)), Unfinished().get_future):
            try:
                method()
            except RuntimeError as error:
                seen.setdefault("errors", []).append(str(error)[:40])
        dist.barrier()
        dist.destroy_process_group()
        Path(f"{sys.argv[1]}-{rank}.json").write_text(json.dumps(seen))
        """
    )
    project.configure(
        4,
        watched={"script": "script.py watched", "nproc": 2},
        plain={"script": "script.py plain", "nproc": 2, "watch": False},
    )
    assert project.run().code == 0
    watched, plain = ((project.path / f"{name}-0.json").read_text() for name in ("watched", "plain"))
    assert watched == plain
    assert '"freed False": true, "freed True": true, "waits": 1, "doubled": [2.0]' in watched


def test_scripts_and_their_own_children_are_watched_unless_the_suite_says_not(project):
    project.script(
        """
        for size in (1, 2, 3):
            store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), 2, not rank, multi_tenant=True)
            dist.init_process_group("gloo", store=dist.PrefixStore(str(size), store), rank=rank, world_size=2)
            dist.all_reduce(torch.ones(size))
            dist.barrier()
            time.sleep(0.3 * rank)
            dist.destroy_process_group()
        """,
        "worlds.py",
    )
    project.script(
        """
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(2))
        try:
            dist.all_reduce(torch.ones(2, dtype=[torch.int32, torch.float32][rank]))
        except RuntimeError as error:
            assert "mismatch" in str(error)
        dist.barrier()
        dist.destroy_process_group()
        """,
        "dtypes.py",
    )
    project.write(
        "children.py",
        """
        import os, sys, tempfile, time, torch, torch.distributed as dist

        def child(index, folder):
            dist.init_process_group("gloo", f"file://{folder}/store", rank=1 - index, world_size=2)
            if index and sys.argv[1] == "sleep":
                time.sleep(600)
            dist.recv(torch.ones(1), index)

        folder = tempfile.mkdtemp(dir=os.getcwd())
        torch.multiprocessing.start_processes(child, (folder,), 2, start_method="fork")
        """,
    )
    project.configure(
        12,
        worlds={"script": "worlds.py", "nproc": 2},
        dtypes={"script": "dtypes.py", "nproc": 2},
        unwatched={"script": "dtypes.py", "nproc": 2, "watch": False},
        detail={"script": "dtypes.py", "nproc": 2, "env": {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}},
        cycle={"run": "python children.py cycle", "nproc": 2, "timeout": 100},
        hang={"run": "python children.py sleep", "nproc": 2, "timeout": project.idle(2)},
    )
    run = project.run()
    assert kinds(run) == {
        "worlds": "passed",
        "dtypes": "mismatch",
        "unwatched": "passed",
        "detail": "passed",
        "cycle": "deadlock",
        "hang": "timed-out",
    }
    message, line = run.case("hang").failures[0].message, project.line_of("children.py", "dist.recv")
    assert f"rank 1 waits in recv at children.py:{line}" in message


@pytest.mark.parametrize("python", OTHER_PYTHONS)
def test_the_watch_works_in_any_supported_python_and_torch(project, python):
    run = run_samples(
        project,
        """
        def test_reduce_op(rank):
            dist.all_reduce(torch.ones(2), [dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT][rank])

        def test_roots(rank):
            dist.broadcast(torch.ones(2), 1 - rank)

        def test_joins_a_blocked_thread(rank):
            thread = threading.Thread(target=dist.recv, args=(torch.ones(1), 1 - rank))
            thread.start()
            thread.join()

        def test_ddp(rank):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            dist.recv(torch.ones(1), 0) if rank else model(torch.ones(2)).sum().backward()

        def test_forgotten_send(rank):
            pytest.forgotten = rank and dist.isend(torch.ones(1), 0)

        def test_sound(rank):
            time.sleep(PAUSE * rank)
            dist.all_gather_object([None, None], "x" * 50 * rank)
            dist.all_reduce(torch.ones(2), async_op=True).get_future().wait()
            dist.send(torch.ones(1), 0) if rank else dist.recv(torch.ones(1))
        """,
        "--python",
        python,
    )
    assert kinds(run) == {
        "test_reduce_op": "mismatch",
        "test_roots": "mismatch",
        "test_joins_a_blocked_thread": "deadlock",
        "test_ddp": "deadlock",
        "test_forgotten_send": "leftover",
        "test_sound": "passed",
    }


def test_an_error_that_a_test_expects_excuses_only_the_call_that_raised_it(project):
    project.script(
        """
        from datetime import timedelta
        import torch.distributed._functional_collectives as functional
        dist.init_process_group("gloo", timeout=timedelta(seconds=90))
        functional.all_reduce(torch.ones(2), "min" if rank else "max", dist.group.WORLD).wait()
        """,
        "short.py",
    )
    project.script(
        "dist.init_process_group('gloo')\nwork = rank and dist.isend(torch.ones(1), 0)\ndist.barrier()",
        "left.py",
    )
    run = run_samples(
        project,
        """
        from unittest import mock
        import torch.distributed._functional_collectives as functional

        @pytest.mark.parametrize("order", [1, -1])
        def test_refused(rank, order):
            def refuse():
                with pytest.raises((RuntimeError, ValueError)):
                    dist.broadcast(torch.ones(1), group_src=5)
            def differ():
                dist.all_reduce(torch.ones(1), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)
            for step in [refuse, differ][::order]:
                step()

        def test_unseen_time_out(rank):
            group = dist.new_group(timeout=timedelta(seconds=2))
            if rank:
                with pytest.raises(RuntimeError):
                    functional.all_reduce(torch.ones(1), "sum", group).wait()
            dist.barrier()

        def test_coalesced_form(rank):
            if rank:
                functional.all_gather_tensor(torch.ones(1), 0, dist.group.WORLD).wait()
            else:
                dist.all_gather_into_tensor(torch.ones(2), torch.ones(1))

        def test_mocked_thread_id():
            with mock.patch("threading.get_native_id"):
                dist.barrier()

        @pytest.mark.nproc(1)
        @pytest.mark.fresh_gang(init_process_group=False)
        def test_fake_ranks():
            from torch.testing._internal.distributed.fake_pg import FakeStore
            for rank in range(2):
                dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
                dist.all_reduce(torch.ones(1 + rank))
                dist.destroy_process_group()
        """,
        short={"script": "short.py", "nproc": 2},
        left={"script": "left.py", "nproc": 2},
    )
    assert {name: kind for name, kind in kinds(run).items() if kind != "passed"} == {
        "test_refused[1]": "mismatch",
        "test_refused[-1]": "mismatch",
        "short": "mismatch",
        "left": "leftover",
    }


def test_a_message_that_a_thread_leaves_pending_never_reaches_the_next_test(project):
    project.tests(
        """
        import threading
        @pytest.mark.nproc(2)
        def test_leaves(rank):
            if rank:
                threading.Thread(target=dist.send, args=(torch.ones(1), 0), daemon=True).start()
                time.sleep(0.5)
        @pytest.mark.nproc(2)
        def test_never_sends(rank): rank or dist.recv(torch.ones(1), 1)
        """
    )
    project.configure(unit={"pytest": "", "find-culprits": False})
    assert project.run().outcomes["test_never_sends"] == "failed"
