# Version 0.1 wrote the workflows beside this file from it, as accelci.yml.
schedule: "0 3 * * *"
secrets: HF_TOKEN
targets:
  cpu: {runs-on: ubuntu-latest, devices: 2}
  npu: {runs-on: [self-hosted, npu], devices: 8, required: false, when: {labels: npu}}
suites:
  unit: {pytest: tests, nproc: 1}
