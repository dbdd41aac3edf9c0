# Written by `accelci init` from accelci.yml (26e9476d).
# Edit the config, not this file, and run `accelci init` again.
name: accelci

on:
  pull_request:
  push:
    branches: [main, master]
  merge_group:
  workflow_dispatch:
    inputs:
      targets:
        description: The targets to run, separated by spaces. Empty for all.
        type: string

permissions: {}

concurrency: # only a new push cancels a run
  group: accelci.required-${{ github.event.pull_request.number || github.run_id }}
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
      matrix: ${{ steps.accelci.outputs.matrix }}
      has-jobs: ${{ steps.accelci.outputs.has-jobs }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: plan
          scope: required
          disabled: ${{ vars.ACCELCI_DISABLED }}
          runner-token: ${{ secrets.ACCELCI_RUNNER_TOKEN }}

  test:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.has-jobs == 'true'
    runs-on: ${{ matrix.runs-on }}
    timeout-minutes: ${{ matrix.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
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

  lint:
    name: lint
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: lint

  report:
    name: report
    needs: [plan, test, lint]
    if: always()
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

  # The required check. It is never skipped, since GitHub takes a skipped check for a pass.
  # Other events may test less of the same commit, so their gate goes by another name.
  gate:
    name: accelci gate${{ !contains(fromJSON('["pull_request", "merge_group"]'), github.event_name) && format(' ({0})', github.event_name) || '' }}
    needs: [plan, test, lint]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: gate
          needs: ${{ toJSON(needs) }}
