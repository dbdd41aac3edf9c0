# Written by `accelci init` from accelci.yml (26e9476d).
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
      pull-requests: write # the answer
      statuses: write # the approval
    steps:
      - id: accelci
        uses: example/accelci@v1 # zizmor: ignore[unpinned-uses]
        with:
          command: respond
