# What DeepSpeed's xpu-max1100.yml does at edaa72212. That file does not say how many cards its host has.
branches: []
schedule: "0 0 * * *"
when:
  paths:
    - accelerator/xpu_accelerator.py
    - accelerator/abstract_accelerator.py
    - accelerator/cpu_accelerator.py
    - accelerator/real_accelerator.py
    - csrc/xpu/
    - op_builder/xpu/
    - deepspeed/runtime/engine.py
    - deepspeed/runtime/bf16_optimizer.py
    - deepspeed/runtime/utils.py
    - deepspeed/runtime/pipe/engine.py
    - deepspeed/runtime/zero/stage_1_and_2.py
    - deepspeed/runtime/zero/stage3.py
    - deepspeed/runtime/zero/partition_parameters.py
    - deepspeed/runtime/zero/partitioned_param_coordinator.py
    - deepspeed/runtime/zero/parameter_offload.py

targets:
  xpu:
    runs-on: [self-hosted, intel, xpu]
    devices: 4
    image: intel/oneapi-basekit:2025.0.2-0-devel-ubuntu22.04
    container: {ipc: host, setup-as-root: true}
    env: {FI_PROVIDER: tcp, I_MPI_SHM: "off"}
    setup: |
      apt-get update; apt-get install -y clinfo libaio-dev python3-pip python3.11 python3.11-dev
      pip install -U pip py-cpuinfo
      pip install --index-url https://download.pytorch.org/whl/xpu torch==2.10.0 torchaudio torchvision
      pip install '.[autotuning,dev]'
      ds_report && pip list

suites:
  unit:
    working-directory: tests/unit
    nproc: 4
    pytest: >-
      accelerator autotuning model_parallelism monitor utils
      runtime/test_autocast.py runtime/test_data.py runtime/test_ds_config_model.py
      runtime/pipe/test_pipe_schedule.py runtime/zero/test_zero_config.py runtime/zero/test_zero_tiled.py
      runtime/zero/test_zeropp.py runtime/zero/test_zero_dynamic_class.py
