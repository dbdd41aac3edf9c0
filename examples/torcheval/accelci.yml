# For a checkout of TorchEval at 33c1391. Its tests launch their own ranks through torch's elastic agent.
setup: pip install . pytest pyre-extensions torchtnt

targets:
  cpu: {runs-on: ubuntu-latest, devices: 4}

suites:
  sync: {pytest: tests/metrics/test_synclib.py tests/metrics/test_toolkit.py, nproc: 4}
