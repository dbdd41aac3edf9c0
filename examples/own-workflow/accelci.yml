# The config for tests.yml, a workflow that is written by hand.
targets:
  cpu: {runs-on: ubuntu-latest, devices: 2}

suites:
  unit: {pytest: tests, nproc: 1}
