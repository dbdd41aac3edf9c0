# Written by `accelci init` from accelci.yml (4b2f4b5a).
# Checksum df64ba9c, by which `accelci init` notices a hand edit.
# Edit the config, not this file, and run `accelci init` again.
name: accelci reusable

on:
  workflow_call:
    inputs:
      config:
        description: The caller's config file.
        type: string
        default: accelci.yml
      scope:
        description: The targets to run, `required` or `optional`. Call each from a workflow of its own.
        type: string
        default: required
    secrets:
      ACCELCI_RUNNER_TOKEN:
        required: false

permissions: {}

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
      draft: ${{ steps.accelci.outputs.draft }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - id: accelci
        uses: $/.
        with:
          command: plan
          config: ${{ inputs.config }}
          scope: ${{ inputs.scope }}
          disabled: ${{ vars.ACCELCI_DISABLED }}
          draft-gate: true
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
        uses: $/.
        with:
          command: run
          config: ${{ inputs.config }}
          job: ${{ toJSON(matrix) }}

  lint:
    name: lint
    if: github.event_name == 'pull_request' && github.event.pull_request.state != 'closed' && inputs.scope != 'optional'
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
        uses: $/.
        with:
          command: lint
          config: ${{ inputs.config }}

  report:
    name: report
    needs: [plan, test, lint]
    if: always() && github.event.pull_request.state != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: # writers of one comment take turns; other runs wait only for their own jobs
      group: accelci-writer-${{ inputs.config }}-${{ github.event.pull_request.head.repo.id }}-${{ github.head_ref || github.run_id }}
    permissions:
      actions: read # other runs' results
      pull-requests: write # the comment
      statuses: write # one per target
    steps:
      - id: accelci
        uses: $/.
        with:
          command: report
          config: ${{ inputs.config }}
          needs: ${{ toJSON(needs) }}
          fail-on-red: false

  # The required check. It is never skipped, since GitHub takes a skipped check for a pass.
  # Other events and drafts may test less of the same commit, and a closed pull request tests nothing, so
  # their gate goes by another name.
  gate:
    name: accelci gate${{ !contains(fromJSON('["pull_request", "merge_group"]'), github.event_name) && format(' ({0}{1})', github.event_name, (github.event.inputs.targets || github.event.inputs.suites) && ', partial' || '') || github.event.pull_request.state == 'closed' && ' (closed)' || needs.plan.outputs.draft == 'true' && ' (draft)' || '' }}${{ inputs.scope == 'optional' && ' (optional)' || '' }}
    needs: [plan, test, lint]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pull-requests: read # its labels and base, which may have changed since the plan
    steps:
      - id: accelci
        uses: $/.
        with:
          command: gate
          config: ${{ inputs.config }}
          needs: ${{ toJSON(needs) }}
        if: github.event.pull_request.state != 'closed'
