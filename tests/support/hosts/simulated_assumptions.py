"""What `doctor --thorough` relies on in a simulated runtime, and ways to break one assumption each."""

import json
import os
import signal
import sys
import types

import simulated_runtime as driver

BROKEN_FILE = "broken.json"
_MEMORY_BYTES = 2**36
_SHOWN_BYTES = 2**25  # the tool shows a tensor from this size on


def hook():
    with open(os.path.join(os.path.dirname(__file__), BROKEN_FILE)) as file:  # noqa: PTH118, PTH120, PTH123
        broken = json.load(file)
    _break_masks(broken)
    after = driver._AfterTorch("")
    after.attach = lambda torch: _install(torch, broken)
    sys.meta_path.insert(0, after)


def _break_masks(broken):
    import simulated_masks
    from simulated_host import CONTAINER_MARK

    resolve, is_contained = simulated_masks.resolve, os.access(CONTAINER_MARK, os.F_OK)

    def resolve_wrongly(state, env):
        env = dict(env)
        if broken == "reversed order" or (broken == "reversed order in a container" and is_contained):
            state = {**state, "devices": state["devices"][::-1]}
        if broken == "empty mask shows all" and not resolve(state, env):
            env = {}
        if broken == "inherited mask ignored":
            env.pop("ROCR_VISIBLE_DEVICES", None)
        found = resolve(state, env)
        if broken == "subsets ignored" and len(found) > 1:
            return resolve(state, {})
        return found

    simulated_masks.resolve = resolve_wrongly


def _install(torch, broken):
    backend = driver.state()["backend"]
    kind = "cuda" if backend == "rocm" else backend
    if kind in ("cuda", "xpu"):
        getattr(torch, kind).get_device_properties = lambda index: _properties(index, broken)
    _show_memory(torch, kind)
    _add_failing_kernels(torch, kind, broken)
    _break_collectives(torch.distributed, broken)


def _properties(ordinal, broken):
    """Each vendor's torch spells the UUID in its own way."""
    from simulated_masks import uuid

    state = driver.state()
    device = next(each for each in state["devices"] if each["index"] == driver.visible()[ordinal])
    digits = uuid(state, device)[4:].replace("-", "")
    raw = digits.encode() if state["backend"] == "rocm" else bytes.fromhex(digits)
    text = (raw[::-1] if state["backend"] == "xpu" else raw).hex()
    return types.SimpleNamespace(uuid="-".join([text[:8], text[8:12], text[12:16], text[16:20], text[20:]]))


def _show_memory(torch, kind):
    ones = torch.ones

    def shown_ones(*size, **options):
        device = torch.device(options.get("device") or "cpu")
        if device.type != kind or not isinstance(size[0], int) or size[0] * 4 < _SHOWN_BYTES:
            return ones(*size, **options)
        driver.fill(device.index, size[0] * 4 / _MEMORY_BYTES)
        return ones(64, **options)  # this machine's memory need not be spent

    torch.ones = shown_ones


def _add_failing_kernels(torch, kind, broken):
    index_select, wait = torch.index_select, driver.wait

    def launch(tensor):
        if broken == "errors make the device sick":
            import simulated_host

            simulated_host.set_health(driver.visible()[tensor.device.index], "sick")
        if broken != "kernels never fail":
            driver.launch("assert", tensor)

    def select(tensor, dimension, index):
        if tensor.device.type == kind and index.max().item() >= len(tensor):
            return launch(tensor)
        return index_select(tensor, dimension, index)

    def wait_one_late(ordinal):
        """Report a kernel's error only to the call after the synchronisation."""
        has_failed = driver._queued.pop(ordinal, None)
        wait(ordinal)
        driver._has_asserted |= bool(has_failed)

    torch.index_select = select
    torch._assert_async = lambda tensor: None if tensor.item() else launch(tensor)
    if broken == "errors outlast the synchronisation":
        driver.wait = wait_one_late


def _break_collectives(dist, broken):
    init, all_reduce, barrier = dist.init_process_group, dist.all_reduce, dist.barrier
    barriers = []

    def init_and_take_the_signal(*args, **kwargs):
        init(*args, **kwargs)
        signal.signal(47, signal.SIG_IGN if broken == "stack signal ignored" else signal.SIG_DFL)

    def all_reduce_wrongly(tensor, *args, **kwargs):
        all_reduce(tensor, *args, **kwargs)
        if dist.get_world_size() == 3 and tensor.numel() > 1000:
            tensor[-1] = 0

    def barrier_out_of_sight(group=None):
        barriers.append(group)
        return barrier(group) if len(barriers) <= 2 else driver._block()

    if broken in ("stack signal ignored", "stack signal kills"):
        dist.init_process_group = init_and_take_the_signal
    if broken == "wrong sums on three":
        dist.all_reduce = all_reduce_wrongly
    if broken == "barriers bypass torch":
        dist.barrier = barrier_out_of_sight
