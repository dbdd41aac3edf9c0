# yaml-language-server: $schema=accelci.schema.json
setup: pip install torch==2.13.0 numpy pytest
branches: main
axes: {python: "3.11"}
lint: {exclude: [tests/emulation/inside/]}  # these misuse devices on purpose

targets:
  cpu: {runs-on: ubuntu-latest, devices: 4}

suites:
  collectives: {pytest: examples/quickstart/test_collectives.py}
  all-reduce: {script: examples/quickstart/all_reduce.py, nproc: [2, 4]}
