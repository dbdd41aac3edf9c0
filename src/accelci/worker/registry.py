"""The backend registry: what the tool and the test interpreter both know of each vendor stack.

A row's name is also the name of its module in `accelci.backends`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# Set to "True", this tells torch that the launcher hosts the ranks' store, and not rank 0. A launcher gives
# it to each rank, so a new gang must not inherit it.
AGENT_STORE_VARIABLE = "TORCHELASTIC_USE_AGENT_STORE"
RANK_VARIABLES = re.compile(r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|ROLE_NAME|TORCHELASTIC_.*")


class Stack(NamedTuple):
    name: str
    device_type: str
    # In order of preference: (name for init_process_group, module that registers it or "").
    collectives: tuple[tuple[str, str], ...]
    # Every variable that can hide this stack's devices. The one that accelci sets comes first.
    mask_variables: tuple[str, ...]
    # The module that adds the device type to torch, or "".
    extension: str = ""
    # Whether the runtime is known to read its mask when the driver starts, not on import.
    reads_mask_late: bool = True
    # The variables and values that hide every device, where emptying the mask variables does not.
    hidden_by: tuple[tuple[str, str], ...] = ()
    # Whether a rank can be forked once the extension is imported.
    forks: bool = True
    # Whether torch's device count leaves out what the mask hides.
    count_obeys_mask: bool = True
    # If several variables can hold the device list: those variables, the one that takes precedence first.
    lists: tuple[str, ...] = ()
    # In the extension: the function that asks the driver itself how many devices it sees.
    drivers_count: str = ""

    def hide_all(self) -> dict[str, str | None]:
        return dict(self.hidden_by or ((name, "") for name in self.mask_variables))


STACKS = {
    stack.name: stack
    for stack in (
        Stack("cuda", "cuda", (("nccl", ""),), ("CUDA_VISIBLE_DEVICES",)),
        Stack(
            "rocm",
            "cuda",
            (("nccl", ""),),
            ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
            # Some releases read an empty one as unset, and rocprofiler-sdk aborts if the two disagree.
            hidden_by=(("HIP_VISIBLE_DEVICES", "-1"), ("CUDA_VISIBLE_DEVICES", "-1")),
            lists=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        ),
        Stack(
            "xpu",
            "xpu",
            (("xccl", ""), ("ccl", "oneccl_bindings_for_pytorch")),
            ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
            hidden_by=(("ZE_AFFINITY_MASK", "9999"),),  # an empty one shows everything
        ),
        Stack(
            "npu",
            "npu",
            (("hccl", ""),),
            ("ASCEND_RT_VISIBLE_DEVICES",),
            "torch_npu",
            drivers_count="_C._npu_getDeviceCount",
        ),
        Stack(
            "mlu",
            "mlu",
            (("cncl", ""),),
            ("MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
            "torch_mlu",
            drivers_count="_MLUC._mlu_getDeviceCount",
            lists=("CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        ),
        Stack(
            "hpu",
            "hpu",
            (("hccl", "habana_frameworks.torch.distributed.hccl"),),
            ("HABANA_VISIBLE_MODULES",),
            "habana_frameworks.torch",
            hidden_by=(("HABANA_VISIBLE_MODULES", "99"), ("HLS_MODULE_ID", "99")),  # an empty one raises
            forks=False,  # the import takes its module from LOCAL_RANK
            count_obeys_mask=False,
        ),
        Stack(
            "musa",
            "musa",
            (("mccl", ""),),
            ("MUSA_VISIBLE_DEVICES",),
            "torch_musa",
            hidden_by=(("MUSA_VISIBLE_DEVICES", "-1"),),
            forks=False,  # the import counts the devices, which starts the driver
        ),
        Stack("cpu", "cpu", (("gloo", ""),), ()),
    )
}
