"""Puts the product's emulated npu or mlu on a simulated driver, which has the masks, health and faults."""

import os
import types

import simulated_runtime as driver


def install(extension):
    import torch

    from accelci.worker.emulation.extension import install as install_emulator

    state = driver.state()
    name = state["backend"]
    driver.imported()
    torch.utils.rename_privateuse1_backend(name)
    from accelci.worker.emulation import devices, streams

    start, index_of, synchronize = devices.start, devices.index_of, streams.synchronize

    def start_driver():
        driver.visible()
        return start()

    def healthy_index(device=None):
        driver.check(index := index_of(device))
        return index

    def wait(device=None):
        driver.wait(healthy_index(device))
        synchronize(device)

    devices.visible_devices = lambda vendor, env: driver.counted()
    devices.start, devices.index_of, streams.synchronize = start_driver, healthy_index, wait
    install_emulator(name, extension)
    module = getattr(torch, name)
    module.memory_reserved = module.max_memory_allocated  # as with a caching allocator
    module.mem_get_info = lambda device=None: driver.memory(healthy_index(device))
    extension._C = types.SimpleNamespace(_npu_getDeviceCount=lambda: len(driver.visible()))
    extension._MLUC = types.SimpleNamespace(_mlu_getDeviceCount=lambda: len(driver.visible()))
    _connect_on_first_call()
    is_available = module.is_available

    def is_available_after_start():
        if os.environ.get("PYTORCH_CNDEV_BASED_MLU_CHECK") != "1":
            driver.start()
        return is_available()

    if name == "mlu":
        module.is_available = is_available_after_start
    if state["starts_on_import"]:
        start_driver()


def _connect_on_first_call():
    from accelci.worker.emulation.collectives import _Backend

    claim = _Backend.claim

    def connect_and_claim(backend, index):
        driver.connect(backend.name(), backend.size())
        claim(backend, index)

    _Backend.claim = connect_and_claim
