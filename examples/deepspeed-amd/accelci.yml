# What DeepSpeed's amd-mi200.yml does at edaa72212. That file does not say how many cards its host has.
branches: []
schedule: "0 0 * * *"
failure-issue: true
when: {paths: requirements/}

targets:
  rocm:
    runs-on: [self-hosted, amd, mi200]
    devices: 8
    steps:
      before: [uses: ./.github/workflows/setup-venv]  # exports a venv, TORCH_CACHE and PYTEST_OPTS
    setup: |
      pip install -U --cache-dir "$TORCH_CACHE" --index-url https://download.pytorch.org/whl/rocm6.0 torch torchvision
      pip install git+https://github.com/huggingface/transformers
      apex=https://github.com/ROCmSoftwarePlatform/apex.git built=/blob/amd-apex
      latest=$(git ls-remote $apex HEAD | cut -f1)
      if ! grep -qsx "$latest" $built/.venv_installed_version; then
        pip install -U --no-cache-dir --no-build-isolation --target $built "git+$apex@$latest" \
          --config-settings=--global-option=--cpp_ext --config-settings=--global-option=--cuda_ext
        echo "$latest" > $built/.venv_installed_version
      fi
      export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$built
      pip install '.[1bit,autotuning,dev]'
      ds_report && pip list

suites:
  parallel: &unit
    pytest: $PYTEST_OPTS -n 4 unit
    working-directory: tests
    nproc: 8
    env: {TORCH_CUDA_ARCH_LIST: null}
  sequential: {<<: *unit, pytest: $PYTEST_OPTS -m sequential unit, needs: parallel}
