# For a checkout of DeepSpeed at edaa72212. Each of its tests starts a pool of ranks from a fork server.
setup: pip install . 'pytest==8.3.*' pytest-forked pytest-xdist
env: {DS_ACCELERATOR: cpu, LOCAL_SIZE: "2"}

targets:
  cpu: {runs-on: ubuntu-latest, devices: 4}

suites:
  unit:
    working-directory: tests
    pytest: >-
      --forked -n 2 --torch_ver=2.13
      unit/comm/test_dist.py unit/runtime/test_data.py unit/launcher/test_run.py unit/utils/test_groups.py
      -k "not (TestDistInit or Inference or Grouped or DropLast or TestDistAllReduce)"
    nproc: 2
