# Written by `accelci init` from accelci.yml (4b2f4b5a).
# Checksum e231ada3, by which `accelci init` notices a hand edit.
# Edit the config, not this file, and run `accelci init` again.
#
# `/accelci run [TARGET...] [COMMIT]` and `/accelci rerun`, from people with write access.
# This records the approval and re-runs the pull request's own run. It never checks out or runs the change.
name: accelci command

on: # zizmor: ignore[dangerous-triggers]
  issue_comment:
    types: [created]

permissions: {}

jobs:
  respond:
    name: respond
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/accelci')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: write # re-runs, and starting the comment workflow
      contents: read
      pull-requests: write # the answer
      statuses: write # the approval
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: accelci
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: respond
          disabled: ${{ vars.ACCELCI_DISABLED }} # a fork's run cannot read it
