name: upload-artifact
description: A stand-in. Dotfiles are skipped by default, and a name that the run already has is refused.
inputs:
  name: {description: name}
  path: {description: path}
  overwrite: {description: overwrite, default: "false"}
  if-no-files-found: {description: if-no-files-found, default: warn}
  include-hidden-files: {description: include-hidden-files, default: "false"}
  retention-days: {description: retention-days}
outputs:
  artifact-id:
    description: artifact-id
    value: ${{ steps.upload.outputs.artifact-id }}
runs:
  using: composite
  steps:
    - id: upload
      shell: bash
      env:
        STAND_IN_NAME: ${{ inputs.name }}
        STAND_IN_PATH: ${{ inputs.path }}
        STAND_IN_HIDDEN: ${{ inputs.include-hidden-files }}
        STAND_IN_OVERWRITE: ${{ inputs.overwrite }}
      if: always()
      run: python -IS "$STAND_IN_ACTIONS/artifacts.py" upload
