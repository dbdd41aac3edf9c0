name: cache save
description: A stand-in.
inputs:
  path: {description: path}
  key: {description: key}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        STAND_IN_KEY: ${{ inputs.key }}
        STAND_IN_PATH: ${{ inputs.path }}
      run: python -IS "$STAND_IN_ACTIONS/caches.py" save
