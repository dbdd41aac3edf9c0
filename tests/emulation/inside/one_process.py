"""What one process sees of two emulated devices. test_emulator.py runs this under `accelci exec`."""

import copy
import importlib
import importlib.metadata
import io
import multiprocessing
import os
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from accelci import device as portable
from accelci.worker.emulation import gaps

TYPE = os.environ["ACCELCI_BACKEND"]
FIRST, SECOND = torch.device(TYPE, 0), torch.device(TYPE, 1)
vendor = getattr(torch, TYPE)
extension = importlib.import_module(f"torch_{TYPE}")


@pytest.fixture(autouse=True)
def second_device_is_current():
    with vendor.device(1):
        yield


def same_on_both(compute, **tolerances):
    """Check that a function of a device gives on the emulated one what it gives on the CPU."""
    results = []
    for device in (torch.device("cpu"), SECOND):
        torch.manual_seed(3)
        results.append(compute(device))
    assert {tensor.device for tensor in results[1]} == {SECOND}
    torch.testing.assert_close(*results, check_device=False, **tolerances)


def test_portable_probes_find_the_stack():
    assert getattr(extension, TYPE) is vendor is torch.get_device_module()
    assert "emulated" in importlib.metadata.version(extension.__name__)
    assert (vendor.is_available(), vendor.device_count(), torch.accelerator.device_count()) == (True, 2, 2)
    assert torch.accelerator.current_accelerator().type == torch.device(0).type == TYPE
    assert (portable.backend(), portable.count(), portable.get()) == (TYPE, 2, SECOND)
    assert portable.collective() == torch.distributed.get_default_backend_for_device(TYPE)
    assert "Emulated" in vendor.get_device_name() and not torch.cuda.is_available()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(1, device=TYPE),
        lambda: torch.ones(1).to(TYPE),
        lambda: torch.ones(1).to(device=torch.device(TYPE), dtype=torch.int8),
        lambda: getattr(torch.ones(1), TYPE)(),
        lambda: torch.tensor([1], device=TYPE),
        lambda: torch.as_tensor([1], device=TYPE),
        lambda: torch.rand_like(torch.ones(1), device=TYPE),
        lambda: torch.ones(1, device=FIRST).to(TYPE),
        lambda: nn.Linear(1, 1).to(TYPE).weight,
        lambda: torch.ones(1).type(f"torch.{TYPE}.FloatTensor"),
        lambda: torch.ones(1).type_as(torch.ones(1, device=SECOND)),
    ],
)
def test_a_device_without_an_index_is_the_current_one(make):
    assert make().device == SECOND


def test_the_default_device_follows_the_current_one():
    with torch.device(TYPE):
        assert {torch.tensor(1).device, torch.zeros(1).device, torch.eye(2).device} == {SECOND}
    with torch.accelerator.device_index(0):
        assert vendor.current_device() == torch.accelerator.current_device_index() == 0


@pytest.mark.parametrize(("current", "device"), [(0, SECOND), (1, FIRST)])
def test_new_tensors_follow_their_source(current, device):
    x = torch.ones(2, device=device)
    with vendor.device(current):
        made = [x.new_tensor([1]), x.new(2), x.new([1]), x.new(x), x.new_zeros(1), x[[0]], torch.as_tensor(x)]
    assert {tensor.device for tensor in made} == {device}


def test_views_writes_and_resizes():
    def compute(device):
        base = torch.arange(12.0, device=device)
        grid = base.view(3, 4)
        grid[1:, ::2].mul_(-1)
        grid[torch.tensor([0]), 1] = 7
        grid.T[grid.T > 10] = torch.tensor(0.5)
        head = base[:2]
        base.resize_(400)[12:] = 1
        head += 1
        out = torch.cat([head, head], out=torch.empty(0, device=device))
        numbers = torch.complex(head, head).conj()
        narrow = head.to(torch.float8_e4m3fn).float()
        return base, out, numbers.imag * 2, numbers @ numbers, narrow, 5 % head, head.long() & 3

    same_on_both(compute)


def test_a_storage_can_be_freed_and_filled_again():
    x = torch.ones(256, device=TYPE)
    view, before = x[128:], vendor.memory_allocated()
    x.untyped_storage().resize_(0)
    assert vendor.memory_allocated() == before - 1024
    x.untyped_storage().resize_(1024)
    x.fill_(2)
    assert view.sum().item() == 256


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 8)
        self.convolution = nn.Sequential(nn.Conv1d(5, 5, 1), nn.BatchNorm1d(5), nn.Dropout(0.3))
        self.recurrent = nn.ModuleList([nn.LSTM(8, 8), nn.GRU(8, 8)])
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0)

    def forward(self, x):
        x = checkpoint(self.convolution, self.words(x), use_reentrant=False)
        for layer in self.recurrent:
            x = layer(x)[0]
        return self.attention(x)


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}])
def test_training_gives_the_cpus_losses(options):
    def train(device):
        network, losses = Network(), []
        optimizer = torch.optim.AdamW(network.parameters(), **options)  # before the move
        network.to(device)
        torch.manual_seed(4)
        for _ in range(3):
            words = torch.randint(8, (4, 5), device=device)
            losses.append(nn.functional.cross_entropy(network(words).flatten(0, 1), words.flatten()))
            optimizer.zero_grad()
            losses[-1].backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
        return losses

    same_on_both(train, rtol=1e-4, atol=1e-4)


def test_an_error_in_a_hook_reaches_the_caller():
    y = torch.ones(1, device=TYPE, requires_grad=True) * 2
    y.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.backward()


def test_backward_in_another_thread():
    x = torch.ones(1, device=TYPE, requires_grad=True)
    thread = threading.Thread(target=(x * 3).backward)
    thread.start()
    thread.join()
    assert x.grad.item() == 3


def test_autocast_and_gradient_scaling():
    layer, x = nn.Linear(2, 2).to(TYPE), torch.ones(1, 2, device=TYPE)
    optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=1), vendor.amp.GradScaler(init_scale=2.0**16)
    moved = []
    for _ in range(2):  # the first step overflows
        before = layer.bias.clone()
        with torch.autocast(TYPE):
            y = layer(x)
            assert (y.dtype, y.softmax(1).dtype, y.relu().dtype) == (torch.half, torch.float, torch.half)
        optimizer.zero_grad()
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append((before - layer.bias).round().tolist())
    assert (moved, scaler.get_scale()) == ([[0, 0], [1, 1]], 2**15)


def test_each_device_has_its_own_generator():
    torch.manual_seed(5)
    state, on_cpu = vendor.get_rng_state(), torch.get_rng_state()
    drawn = torch.rand(3, device=SECOND).tolist()
    assert torch.equal(on_cpu, torch.get_rng_state())
    vendor.set_rng_state(state)
    own = copy.deepcopy(torch.Generator(TYPE).manual_seed(5))
    again = [torch.rand(3, device=d) for d in ("cpu", FIRST, SECOND)]
    again.append(torch.rand(3, device=TYPE, generator=own))
    assert [tensor.tolist() for tensor in again] == [drawn] * 4
    assert own.device.type == TYPE and isinstance(torch.default_generator, torch.Generator)


def test_pinned_memory():
    (batch,) = torch.utils.data.DataLoader(torch.arange(2), batch_size=2, pin_memory=True)
    pinned = [batch, torch.ones(1).pin_memory(), torch.empty(2, pin_memory=True)[1:]]
    assert all(tensor.is_pinned() for tensor in pinned) and not torch.ones(1).is_pinned()
    assert batch.to(TYPE, non_blocking=True).to("cpu", non_blocking=True).tolist() == [0, 1]


def test_streams_and_events():
    side, start, end = vendor.Stream(), vendor.Event(enable_timing=True), torch.Event(enable_timing=True)
    start.record()
    with vendor.stream(side):
        assert vendor.current_stream() == torch.accelerator.current_stream() == side
        torch.ones(1, device=TYPE).record_stream(side)
    assert vendor.current_stream() == vendor.default_stream() != side
    side.record_event(end).synchronize()
    torch.accelerator.synchronize()
    assert start.elapsed_time(end) >= 0 and torch.Stream().device == side.device == SECOND


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
def test_copies_keep_devices_and_aliases(duplicate):
    x = torch.arange(4.0, device=FIRST)
    whole, tail = duplicate([x, x[2:]])
    tail.zero_()
    assert (whole.device, whole.tolist(), x.tolist()) == (FIRST, [0, 1, 0, 0], [0, 1, 2, 3])


def test_loading_elsewhere():
    assert through_a_file(torch.ones(1, device=TYPE), map_location="cpu").is_cpu
    assert through_a_file(torch.ones(1), map_location=TYPE).device == SECOND
    assert pickle.loads(pickle.dumps(torch.ones(1, device=TYPE))).device == SECOND


def test_memory_statistics():
    vendor.reset_peak_memory_stats()
    before, elsewhere = vendor.memory_allocated(), vendor.memory_allocated(0)
    view = torch.empty(1024, device=TYPE)[:1]
    assert (torch.accelerator.memory_allocated(), vendor.memory_allocated(0)) == (before + 4096, elsewhere)
    del view
    assert (vendor.memory_allocated(), vendor.max_memory_allocated()) == (before, before + 4096)


def test_dynamo_compiles_the_users_code_and_not_the_emulator():
    def compute(x):
        doubled = (x * 2).to(TYPE)
        return doubled + len(doubled.nonzero().tolist())

    graphs = []
    compiled = torch.compile(compute, backend=lambda graph, inputs: graphs.append(graph) or graph)
    assert compiled(torch.ones(2)).tolist() == [4, 4]
    assert len(graphs) <= 3


def test_writing_to_a_list_is_noticed_by_autograd():
    y = torch.ones(1, device=TYPE, requires_grad=True).exp()
    torch._foreach_add_([y.detach()], 1)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.backward()


def test_torchscript_still_knows_the_wrapped_functions():
    def make(x: torch.Tensor):
        return torch.zeros(1, device=x.device) + torch.tensor([2.0]).to(x.device)

    with pytest.warns((DeprecationWarning, FutureWarning)):
        assert torch.jit.script(make)(torch.ones(1, device=TYPE)).item() == 2


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x * torch.ones(2), "same device"),
        (lambda x: x * x.to(FIRST), "same device"),
        (lambda x: x * x.to(FIRST).sum(), "same device"),
        (lambda x: torch.tensor(1.0).add_(x.sum()), "same device"),
        (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "same device"),
        (lambda x: torch.ones(2)[x.long()], "same device"),
        (lambda x: x.gather(0, torch.tensor([0])), "same device"),
        (lambda x: torch._foreach_add([x], [x.cpu()]), "same device"),
        (lambda x: nn.Conv1d(1, 1, 1)(x[None]), "same device"),
        (lambda x: nn.Embedding(2, 2).to(TYPE)(torch.tensor([0])), "same device"),
        (lambda x: x.numpy(), "to numpy"),
        (lambda x: x.to(f"{TYPE}:2"), f"no {TYPE}:2"),
        (lambda x: vendor.set_device(2), f"no {TYPE}:2"),
        (lambda x: x.cuda(), "CUDA|NVIDIA"),
        (lambda x: x.pin_memory(), "only dense CPU"),
        (lambda x: x.normal_(generator=torch.Generator()), "for generator"),
        (torch.autocast(TYPE)(lambda x: nn.functional.binary_cross_entropy(x, x)), "unsafe to autocast"),
    ],
)
def test_what_hardware_refuses_is_refused(mistake, words):
    with pytest.raises((RuntimeError, TypeError, AssertionError), match=words):
        mistake(torch.ones(2, device=TYPE))


def test_lists_may_span_devices():
    sums = torch._foreach_add([torch.ones(1, device=d) for d in (FIRST, "cpu", SECOND)], 1)
    assert [(str(x.device), x.item()) for x in sums] == [(str(FIRST), 2), ("cpu", 2), (str(SECOND), 2)]


def test_a_forked_child_cannot_use_the_device():
    def child():
        with pytest.raises(RuntimeError, match="forked subprocess"):
            torch.ones(1, device=TYPE)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: torch.eye(2).to_sparse().to(TYPE), "sparse"),
        (lambda x: torch.pdist(x.half()[:, None]), "float16"),
        (lambda x: torch.ops.aten._fused_dropout(x, 0.5), "aten::_fused_dropout"),
        (lambda x: getattr(vendor, f"{TYPE.upper()}Graph")(), "Graph"),
        (lambda x: getattr(extension, f"{TYPE}_rms_norm")(x), "_rms_norm"),
        (lambda x: importlib.import_module(f"torch_{TYPE}.profiler").profile(), "profiler.profile"),
        (lambda x: multiprocessing.reduction.ForkingPickler.dumps(x), "another process"),
        (lambda x: torch.ops.npu.npu_swiglu(x), "ops.npu.npu_swiglu"),
        (lambda x: vendor.get_device_properties(0).vector_core_num, "vector_core_num"),
        (lambda x: vendor.Stream().npu_stream, "npu_stream"),
        (lambda x: vendor.memory.get_allocator_backend(), "get_allocator_backend"),
        (lambda x: importlib.import_module("torch_npu.npu.utils").get_cann_version(), "get_cann_version"),
        (lambda x: torch.Generator(TYPE).set_offset(4), "set_offset"),
        (lambda x: isinstance(x, vendor.HalfTensor), "HalfTensor"),
        (lambda x: torch.compile(torch.sin)(x), "torch.compile"),
    ],
)
def test_a_gap_is_named_and_passes_ordinary_handlers(use, feature, tmp_path, monkeypatch):
    monkeypatch.setenv(gaps.FILE_VARIABLE, str(tmp_path / "gaps"))
    with pytest.raises(gaps.NotEmulated, match=feature) as raised:
        use(torch.ones(2, device=TYPE))
    assert not isinstance(raised.value, Exception)
    assert (
        [gap.feature for gap in gaps.Reader(tmp_path / "gaps").take()]
        == [raised.value.feature]
        == gaps.met[-1:]
    )


def test_a_name_that_the_vendor_lacks_too_is_an_ordinary_error():
    assert not hasattr(vendor, "nvtx") and not hasattr(extension, "no_such_name")
    for owner in (torch.ops.npu, vendor.memory, vendor.Stream(), vendor.get_device_properties(0)):
        assert not hasattr(owner, "cuda_stream")
