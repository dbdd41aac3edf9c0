# Written by `accelci init` from accelci.yml (26e9476d).
# Edit the config, not this file, and run `accelci init` again.
name: accelci optional

on:
  pull_request:
  push:
    branches: [main, master]
  workflow_dispatch:
    inputs:
      targets:
        description: The targets to run, separated by spaces. Empty for all.
        type: string

permissions: {}

concurrency: # only a new push cancels a run
  group: accelci.optional-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: ${{ github.event.action == 'synchronize' && github.run_attempt == 1 }}

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read # the base branch's results
      contents: read
      pull-requests: read # the changed files
      statuses: read # approvals
    outputs:
      matrices: ${{ steps.accelci.outputs.matrices }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: plan
          scope: optional
          disabled: ${{ vars.ACCELCI_DISABLED }}
          runner-token: ${{ secrets.ACCELCI_RUNNER_TOKEN }}

  test-lab:
    name: ${{ matrix.name }}
    needs: plan
    if: fromJSON(needs.plan.outputs.matrices)['lab'] != null
    runs-on: ${{ matrix.runs-on }}
    timeout-minutes: ${{ matrix.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrices)['lab'] }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: ${{ matrix.checkout.submodules }}
          lfs: ${{ matrix.checkout.lfs }}
          fetch-depth: ${{ matrix.checkout.fetch-depth }}
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: run
          job: ${{ toJSON(matrix) }}

  report-lab:
    name: "report lab"
    needs: [plan, test-lab]
    if: always() && needs.test-lab.result != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: # writers of one comment take turns
      group: accelci-writer-accelci.yml-${{ github.event.pull_request.head.repo.id }}-${{ github.head_ref || github.ref }}
    permissions:
      actions: read # other runs' results
      pull-requests: write # the comment
      statuses: write # one per target
    steps:
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: report
          needs: ${{ toJSON(needs) }}
          fail-on-red: false
          target: lab
