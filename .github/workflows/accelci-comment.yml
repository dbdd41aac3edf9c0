# Written by `accelci init` from accelci.yml (4b2f4b5a).
# Checksum 3705bc86, by which `accelci init` notices a hand edit.
# Edit the config, not this file, and run `accelci init` again.
#
# A run for a fork cannot write the comment, and one that broke off may not get to. This workflow does.
# It never checks out or runs the change, and reads that run's artifacts only as data.
name: accelci comment

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [accelci]
    types: [in_progress, completed]
  # A run that an /accelci command restarts fires no event, so the command starts this workflow itself.
  workflow_dispatch:
    inputs:
      run:
        description: The id of the pull request's run.
        type: string
        required: true
      repository:
        description: The id of the repository that the change is in.
        type: string
      branch:
        description: Its branch there.
        type: string

permissions: {}

jobs:
  comment:
    name: comment
    if: >-
      inputs.run ||
      github.event.workflow_run.event == 'pull_request' && (
        github.event.action == 'in_progress' && github.event.workflow_run.name == 'accelci' ||
        github.event.action == 'completed' && (
          github.event.workflow_run.head_repository.id != github.event.repository.id ||
          startsWith(github.event.workflow_run.head_branch, 'dependabot/') ||
          github.event.workflow_run.conclusion == 'cancelled' ||
          github.event.workflow_run.conclusion != 'success' && github.event.workflow_run.name == 'accelci optional'
        )
      )
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: # writers of one comment take turns
      group: accelci-writer-accelci.yml-${{ github.event.workflow_run.head_repository.id || inputs.repository }}-${{ github.event.workflow_run.head_branch || inputs.branch }}
    permissions:
      actions: read # the run's results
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
          command: comment

  wait:
    name: wait
    if: inputs.run
    runs-on: ubuntu-latest # on one of yours, it could hold the runner that the run needs
    timeout-minutes: 360
    concurrency:
      group: accelci.wait-${{ inputs.run }}
      cancel-in-progress: true
    permissions:
      actions: read # the run's status
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: accelci
        uses: ./ # zizmor: ignore[self-repository]
        with:
          command: wait

  outcome:
    name: outcome
    needs: wait
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: # writers of one comment take turns
      group: accelci-writer-accelci.yml-${{ github.event.workflow_run.head_repository.id || inputs.repository }}-${{ github.event.workflow_run.head_branch || inputs.branch }}
    permissions:
      actions: read # the run's results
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
          command: comment
