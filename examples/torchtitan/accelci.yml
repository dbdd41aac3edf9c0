# For a checkout of torchtitan at b5bcd76c6. Its DTensor tests spawn their own ranks; the others start none.
setup: pip install . triton pytest pytest-cov expecttest

targets:
  cpu: {runs-on: ubuntu-latest, devices: 4}

suites:
  unit:
    pytest: >-
      --cov=torchtitan
      tests/unit_tests/test_module.py tests/unit_tests/test_lr_scheduler.py tests/unit_tests/test_embedding.py
    nproc: 4
