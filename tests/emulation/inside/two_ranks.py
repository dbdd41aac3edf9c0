"""Collectives, DDP, FSDP2 and DTensor on two emulated ranks. test_emulator.py runs this under `accelci exec`.

The ranks are forked from an interpreter that imported torch, as accelci's own are.
"""

import copy
import os

import psutil
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor import rand as distributed_rand
from torch.utils.checkpoint import checkpoint

from accelci.worker.emulation.gaps import NotEmulated

TYPE = os.environ["ACCELCI_BACKEND"]
NAME = {"npu": "hccl", "mlu": "cncl"}[TYPE]


def on_device(values, **options):
    return torch.tensor(values, device=TYPE, **options)


def check_collectives(rank):
    mean = on_device([rank * 2.0])
    (result,) = dist.all_reduce(mean, dist.ReduceOp.AVG, async_op=True).get_future().wait()
    assert (result.device, result.item()) == (mean.device, 1)
    stacked = on_device([[0, 0], [0, 0]], dtype=torch.int16)
    dist.all_gather_into_tensor(stacked, on_device([rank, 7], dtype=torch.int16))
    assert stacked.tolist() == [[0, 7], [1, 7]]
    uneven = [on_device([0]), on_device([0, 0])]
    dist.all_gather(uneven, on_device([rank + 1] * (rank + 1)))
    assert [part.tolist() for part in uneven] == [[1], [2, 2]]
    share = on_device([0.0, 0.0])
    dist.reduce_scatter_tensor(share, on_device([[1.0, 2.0], [3.0, 4.0]]))
    assert share.tolist() == [[2, 4], [6, 8]][rank]
    received = [on_device([0]), on_device([0])]
    dist.all_to_all(received, [on_device([rank]), on_device([rank + 10])])
    assert torch.cat(received).tolist() == [10 * rank, 10 * rank + 1]
    dist.scatter(share, [on_device([5.0, 5.0]), on_device([6.0, 6.0])] if rank == 0 else None)
    dist.gather(share[0], gathered := [on_device(0.0), on_device(0.0)] if rank else None, dst=1)
    assert not rank or [part.item() for part in gathered] == [5, 6]
    messages = [dist.P2POp(dist.isend, share, 1 - rank), dist.P2POp(dist.irecv, got := share * 0, 1 - rank)]
    for work in dist.batch_isend_irecv(messages):
        work.wait()
    assert got.tolist() == [6 - rank] * 2
    dist.all_gather_object(objects := [None, None], {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]
    with dist._coalescing_manager(device=mean.device):
        dist.broadcast(got, 0)
        dist.broadcast(share, 1)
    assert got.tolist() == share.tolist() == [6, 6]
    dist.all_to_all_single(swapped := stacked[0] * 0, stacked[rank])
    assert swapped.tolist() == [[0, 1], [7, 7]][rank]
    dist.barrier()


def check_refusals(rank):
    x = torch.ones(4, device=TYPE)
    for mistake, words in [
        (lambda: dist.all_reduce(torch.ones(1)), "device type cpu"),
        (lambda: dist.all_gather([x.cpu(), x.cpu()], x), "must be on one"),
        (lambda: dist.all_reduce(x[::2]), "contiguous"),
        (lambda: dist.all_reduce(x.int(), dist.ReduceOp.BOR), "BOR"),
        (lambda: dist.recv(x), "any source"),
        (lambda: dist.all_reduce(x, group=dist.new_group(backend="gloo")), f"device type {TYPE}"),
        (lambda: dist.new_group(backend="nccl"), "NCCL"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=words):
            mistake()
    with pytest.raises(NotEmulated, match="int16"):
        dist.all_reduce(x.short())
    message = dist.isend(x, 1) if rank == 0 else dist.irecv(x, 0)
    for lacked in (
        message.get_future,
        lambda: dist.isend(x, rank),
        lambda: dist.all_reduce(x.int(), dist.ReduceOp.AVG),
    ):
        with pytest.raises(NotEmulated):
            lacked()
    message.wait()
    group = dist.new_group()
    with torch.accelerator.device_index(0):  # cncl's first barrier goes by the rank
        dist.barrier(group)
    if rank:
        with pytest.raises(dist.DistBackendError, match="ranks 0 and 1"):
            dist.all_reduce(x.to(f"{TYPE}:0"), group=group)
        with pytest.raises(dist.DistBackendError, match="ranks 0 and 1"):
            dist.all_reduce(x.to(f"{TYPE}:0"))


def with_hook(network):
    wrapped = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    wrapped.register_comm_hook(None, allreduce_hook)
    return wrapped


def sharded(network):
    fully_shard(network[0])
    return fully_shard(network)


def trained(network, batch):
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        network(batch).square().mean().backward()
        optimizer.step()
    return [getattr(p, "full_tensor", p.detach)().cpu() for p in network.parameters()]


def check_training(rank):
    torch.manual_seed(0)
    network, batch = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)), torch.randn(2, 4, 3)
    expected = trained(copy.deepcopy(network), batch)
    for wrap in (
        lambda net: nn.parallel.DistributedDataParallel(net, [rank], find_unused_parameters=True),
        with_hook,
        sharded,
    ):
        actual = trained(wrap(copy.deepcopy(network).to(TYPE)), batch[rank].to(TYPE))
        torch.testing.assert_close(actual, expected)


def check_distributed_tensors(rank):
    mesh, whole = init_device_mesh(TYPE, (2,)), torch.arange(12.0).view(4, 3)
    rows = distribute_tensor(whole, mesh, [Shard(0)])
    assert torch.equal((rows.T @ rows).full_tensor().cpu(), whole.T @ whole)
    torch.manual_seed(1)
    ones = distribute_tensor(torch.ones(64), mesh, [Shard(0)]).requires_grad_()
    dropped = checkpoint(lambda x: nn.functional.dropout(x) * x, ones, use_reentrant=False)
    dropped.sum().backward()
    assert torch.equal(dropped.to_local() * 2, ones.grad.to_local())
    plain, state = torch.rand(32, device=TYPE), getattr(torch, TYPE).get_rng_state()
    first = torch.rand_like(ones).to_local()
    getattr(torch, TYPE).set_rng_state(state)
    assert torch.equal(first, torch.rand_like(ones).to_local()) and not torch.equal(first, plain)
    drawn = [distributed_rand(8, device_mesh=mesh, placements=[Shard(0)]).full_tensor() for _ in range(2)]
    assert len(set(torch.cat(drawn).tolist())) == 16


def main(rank):
    torch.accelerator.set_device_index(rank)
    dist.init_process_group(rank=rank, world_size=2)
    assert dist.get_backend_config() == f"{TYPE}:{NAME}"
    for check in (check_collectives, check_refusals, check_training, check_distributed_tensors):
        check(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    assert psutil.Process().num_threads() == 1 and not getattr(torch, TYPE).is_initialized()
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
