name: checkout
description: A stand-in that copies the test's repository.
inputs:
  persist-credentials: {description: persist-credentials}
  fetch-depth: {description: fetch-depth}
  submodules: {description: submodules}
  lfs: {description: lfs}
runs:
  using: composite
  steps:
    - shell: bash
      run: cp -R "$STAND_IN_REPOSITORY/." .
