# A workflow that is written by hand. Replace OWNER/accelci@COMMIT with the copy of accelci that you trust.
name: tests

on:
  pull_request:
    types: [opened, synchronize, reopened, edited] # `edited` tells of a new base branch

permissions: {}

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions: {actions: read, contents: read, pull-requests: read, statuses: read}
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      has-jobs: ${{ steps.plan.outputs.has-jobs }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false, fetch-depth: 2}
      - id: plan
        uses: OWNER/accelci@COMMIT
        with: {command: plan}

  test:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.has-jobs == 'true'
    runs-on: ${{ matrix.runs-on }}
    permissions: {contents: read}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - name: Anything that the tests need
        run: echo "DATA=$RUNNER_TEMP/data" >> "$GITHUB_ENV"
      - uses: OWNER/accelci@COMMIT
        with:
          command: run
          job: ${{ toJSON(matrix) }}

  report:
    needs: [plan, test]
    if: always()
    runs-on: ubuntu-latest
    permissions: {actions: read, pull-requests: write, statuses: write}
    steps:
      - uses: OWNER/accelci@COMMIT
        with:
          command: report
          needs: ${{ toJSON(needs) }}
          fail-on-red: false

  gate:
    needs: [plan, test]
    if: always()
    runs-on: ubuntu-latest
    permissions: {pull-requests: read}
    steps:
      - uses: OWNER/accelci@COMMIT
        with:
          command: gate
          needs: ${{ toJSON(needs) }}
