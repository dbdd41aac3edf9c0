name: cache restore
description: A stand-in.
inputs:
  path: {description: path}
  key: {description: key}
  restore-keys: {description: restore-keys, default: ""}
outputs:
  cache-hit:
    description: cache-hit
    value: ${{ steps.restore.outputs.cache-hit }}
runs:
  using: composite
  steps:
    - id: restore
      shell: bash
      env:
        STAND_IN_KEY: ${{ inputs.key }}
        STAND_IN_PATH: ${{ inputs.path }}
        STAND_IN_PREFIXES: ${{ inputs.restore-keys }}
      run: python -IS "$STAND_IN_ACTIONS/caches.py" restore
