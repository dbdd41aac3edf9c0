targets:
  cpu: {runs-on: ubuntu-latest, devices: 1}
  lab: {backend: cpu, runs-on: [self-hosted, lab], devices: 1, required: false}
suites:
  quick: {run: "true", nproc: 1}
