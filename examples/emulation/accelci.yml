targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
  npu-emulated: {backend: npu, emulate: true, runs-on: ubuntu-latest, devices: 1}

suites:
  attention: {pytest: test_causal_mask.py --tb=short, nproc: 1}
