# What Lightning's ci-tests-fabric.yml does on Linux at 7f0c3436cd.
branches: [master, "release/*"]
schedule: "0 0 * * *"
when:
  drafts: false
  paths: [.actions/, /pyproject.toml, requirements/ci.txt, requirements/fabric/, src/lightning/fabric/,
          src/lightning_fabric/, tests/tests_fabric/]
  paths-ignore: ["*.md", "requirements/*/docs.txt"]

axes:
  package: fabric
  python: ["3.12", "3.13"]
  torch: ["2.8", "2.9", "2.10", "2.11", "2.12", "2.13"]
include:
  - {python: "3.10", torch: oldest}
  - {python: "3.12.7", torch: "2.6"}
  - {python: "3.12", torch: "2.7"}
  - {package: lightning, python: "3.10", torch: "2.1"}
  - {package: lightning, python: "3.11", torch: "2.2.2"}
  - {package: lightning, python: "3.11", torch: "2.3"}
  - {package: lightning, python: "3.12.7", torch: "2.4.1"}
  - {package: lightning, python: "3.12.7", torch: "2.5.1"}

targets:
  cpu: {runs-on: ubuntu-22.04, devices: 4, job-timeout: 1500}

pip-cache: false  # setup-uv has its own
env: {UV_TORCH_BACKEND: cpu, UV_EXCLUDE_NEWER: 2 days}
steps:
  before:
    - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b
      with: {python-version: "${{ matrix.axes.python }}", activate-environment: true, enable-cache: true}
  after:
    - uses: codecov/codecov-action@e79a6962e0d4c0c17b229090214935d2e33f8354
      continue-on-error: true
      with:
        token: ${{ secrets.CODECOV_TOKEN }}
        name: CPU-coverage
        files: tests/tests_fabric/coverage.xml
        flags: ${{ matrix.axes.package == 'fabric' && 'lightning_fabric' || 'lightning' }},cpu,pytest,python${{ matrix.axes.python }}
    - run: uv cache prune --ci

setup: |
  export PACKAGE_NAME=$ACCELCI_AXIS_PACKAGE FREEZE_REQUIREMENTS=true MODULE=lightning
  case $GITHUB_REF in refs/heads/master | refs/heads/release/*) FREEZE_REQUIREMENTS=false ;; esac
  extras=fabric-test,fabric-strategies wheels=https://download.pytorch.org/whl/cpu/
  if [ "$ACCELCI_AXIS_TORCH" = 2.7 ]; then wheels=https://download.pytorch.org/whl/test/cpu/; fi
  uv pip install -r .actions/requirements.txt -r requirements/ci.txt
  if [ "$ACCELCI_AXIS_TORCH" = oldest ]; then
    uv pip install -U 'lightning-utilities[cli]' 'cython<3' wheel
    for file in requirements/fabric/{base,strategies,test}.txt; do
      python -m lightning_utilities.cli requirements set-oldest --req_files "['$file']"
    done
    uv pip install --no-build-isolation pyyaml==6.0.0
    python .actions/assistant.py prune_pytest_as_errors
  else
    curl -fsSO https://raw.githubusercontent.com/Lightning-AI/utilities/main/scripts/adjust-torch-versions.py
    for file in requirements/*/*.txt; do python adjust-torch-versions.py "$file" "$ACCELCI_AXIS_TORCH"; done
  fi
  if [ "$PACKAGE_NAME" = fabric ]; then
    MODULE=lightning_fabric extras=test,strategies
    python .actions/assistant.py copy_replace_imports --source_dir=tests --source_import=lightning.fabric --target_import=$MODULE
  fi
  uv pip install -U --find-links $wheels ".[$extras]" 'setuptools<80.10.3'

suites:
  warnings: {run: python utilities/test_warnings.py, working-directory: tests/tests_fabric, nproc: 1}
  fabric:
    needs: warnings
    working-directory: tests/tests_fabric
    nproc: 2
    pytest: >-
      . --timeout=60 --random-order-seed=${GITHUB_RUN_ID:-0} --junitxml=junit.xml -o junit_family=legacy
      --cov=$MODULE --cov-report=term --cov-report=xml
