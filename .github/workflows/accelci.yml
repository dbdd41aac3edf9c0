# Written by `accelci init` from accelci.yml (4b2f4b5a).
# Checksum b14ece3c, by which `accelci init` notices a hand edit.
# Edit the config, not this file, and run `accelci init` again.
name: accelci

on:
  pull_request:
    # Only `edited` tells of a new base branch. After any other edit, the commit's results are kept.
    types: [opened, synchronize, reopened, edited]
  push:
    branches: [main]
  merge_group:
  workflow_dispatch:
    inputs:
      targets:
        description: The targets to run, separated by spaces. Empty for all.
        type: string
      suites:
        description: The suites to run, separated by spaces. Empty for all.
        type: string

permissions: {}

concurrency: # only a new push or a new base cancels a run
  group: accelci.required-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: ${{ (github.event.action == 'synchronize' || github.event.changes.base != null) && github.run_attempt == 1 }}

jobs:
  plan:
    name: plan
    if: github.event.pull_request.state != 'closed' # edits and labels start runs for closed ones too
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read # the base branch's results
      contents: read
      pull-requests: read # the changed files and the labels
      statuses: read # approvals, and earlier failures
    outputs:
      matrix: ${{ steps.accelci.outputs.matrix }}
      has-jobs: ${{ steps.accelci.outputs.has-jobs }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - id: accelci
        uses: ./ # zizmor: ignore[self-repository]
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
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: run
          job: ${{ toJSON(matrix) }}

  lint:
    name: lint
    if: github.event_name == 'pull_request' && github.event.pull_request.state != 'closed'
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
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: lint

  report:
    name: report
    needs: [plan, test, lint]
    if: always() && github.event.pull_request.state != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: # writers of one comment take turns; other runs wait only for their own jobs
      group: accelci-writer-accelci.yml-${{ github.event.pull_request.head.repo.id }}-${{ github.head_ref || github.run_id }}
    permissions:
      actions: read # other runs' results
      contents: read
      pull-requests: write # the comment
      statuses: write # one per target
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: accelci
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: report
          needs: ${{ toJSON(needs) }}
          fail-on-red: false

  # The required check. It is never skipped, since GitHub takes a skipped check for a pass.
  # Other events and drafts may test less of the same commit, and a closed pull request tests nothing, so
  # their gate goes by another name.
  gate:
    name: accelci gate${{ !contains(fromJSON('["pull_request", "merge_group"]'), github.event_name) && format(' ({0}{1})', github.event_name, (github.event.inputs.targets || github.event.inputs.suites) && ', partial' || '') || github.event.pull_request.state == 'closed' && ' (closed)' || '' }}
    needs: [plan, test, lint]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: read # its labels and base, which may have changed since the plan
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: accelci
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: gate
          needs: ${{ toJSON(needs) }}
        if: github.event.pull_request.state != 'closed'
