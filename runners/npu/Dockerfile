# A slot or pod for Ascend NPUs. The driver and npu-smi come from the host.
# For other chips, change 910b in the tag to a3, 310p or 950.
ARG BASE=quay.io/ascend/cann:9.1.0-910b-ubuntu22.04-py3.12
FROM ${BASE}

# actions/checkout needs git. The runner program and accelci arrive with each job.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates git git-lfs \
    && rm -rf /var/lib/apt/lists/*

# Choose the releases that Ascend pairs with the base's CANN. torch_npu refuses a CUDA build of torch,
# so on x86 also pass --build-arg PIP_EXTRA_INDEX_URL= with the address of PyTorch's CPU wheels.
ARG TORCH_VERSION=2.9.0
ARG TORCH_NPU_VERSION=2.9.0.post6
ARG PIP_EXTRA_INDEX_URL=""
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" "torch-npu==${TORCH_NPU_VERSION}" "numpy<3" "PyYAML<7" \
    && TORCH_DEVICE_BACKEND_AUTOLOAD=0 python3 -c "import torch; assert not torch.version.cuda, 'a CUDA build'"

RUN python3 -m pip install --no-cache-dir "pytest>=8,<10"
