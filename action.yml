name: accelci
description: Multi-device PyTorch tests on CUDA, ROCm, XPU, NPU and MLU hosts, with one pull request comment.
branding:
  icon: grid
  color: purple

inputs:
  command:
    description: What to do. One of plan, start, run, finish, report, gate, lint, issue, comment, wait or respond. `accelci init` writes workflows that use them.
    required: true
  config:
    description: The config file.
    default: accelci.yml
  scope:
    description: For plan and issue. Which targets this workflow runs, one of `all`, `required` or `optional`.
    default: all
  disabled:
    description: For plan and respond. Names of targets to switch off.
    default: ""
  draft-gate:
    description: For plan. Set it to true if your gate job takes another name when the `draft` output is true. Otherwise draft pull requests run every test.
    default: "false"
  retention-days:
    description: Days that GitHub keeps the step's artifacts, except a branch's baseline and the failure issue's list of problems.
    default: "14"
  has-steps:
    description: For plan. Whether this workflow contains the config's `steps`. If it does not, a config with `steps` is refused.
    default: "false"
  runner-token:
    description: For plan. A token that may list self-hosted runners, so that the plan can report a target with no runner online.
    default: ""
  job:
    description: For start, run and finish. The matrix entry, as JSON.
    default: "{}"
  target:
    description: For run, the target to run as, if the workflow has no matrix. For report, the optional target whose jobs have just ended.
    default: ""
  started:
    description: For run and finish. The `started` output of the `start` command, if the job has that step.
    default: ""
  results:
    description: For finish. The `results` output of the `run` command.
    default: ""
  steps:
    description: For finish. One line for each step of your own, with three fields that are its conclusion, the word `before` or `after`, and its title.
    default: ""
  needs:
    description: For gate, report and issue. The `needs` context, as JSON.
    default: ""
  labels:
    description: For issue. The labels that the failure issue is opened with, one per line.
    default: ""
  assignees:
    description: For issue. The logins that the failure issue is assigned to, one per line.
    default: ""
  fail-on-red:
    description: For report. Whether a red verdict fails the step.
    default: "true"
  token:
    description: The token for GitHub's API. Tests never get it.
    default: ${{ github.token }}
  author:
    description: The account that the token posts as.
    default: github-actions[bot]
  index-url:
    description: A package mirror to install accelci's dependencies from.
    default: ""
  preinstalled:
    description: The path or command of an accelci on the host, to use in place of installing one.
    default: ""

outputs:
  matrix:
    description: From plan. The jobs that may run now, for `strategy.matrix`.
    value: ${{ steps.plan.outputs.matrix }}
  matrices:
    description: From plan. The jobs that may run now, as one matrix per target.
    value: ${{ steps.plan.outputs.matrices }}
  has-jobs:
    description: From plan. `true` unless the matrix is empty. Run the test job only then, since GitHub treats an empty matrix as an error.
    value: ${{ steps.plan.outputs.has-jobs }}
  draft:
    description: From plan. `true` if required tests are left out because the pull request is a draft. The gate job must then take another name, so that it does not satisfy the required check.
    value: ${{ steps.plan.outputs.draft }}
  started:
    description: From start. A file with the job's environment at that point. Pass it to run and finish, so that they can tell what later steps have exported.
    value: ${{ steps.tool.outputs.folder }}/environment.json
  results:
    description: From run. The folder with results.json, junit.xml, the logs and accelci-artifacts.
    value: ${{ steps.tool.outputs.folder }}/out

runs:
  using: composite
  steps:
    - name: Install accelci
      id: tool
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SCOPE: ${{ inputs.scope }}
        INPUT_JOB: ${{ fromJSON(inputs.job).id || inputs.target }}
        INPUT_INDEX_URL: ${{ inputs.index-url || fromJSON(inputs.job).install.index-url }}
        INPUT_PREINSTALLED: ${{ inputs.preinstalled || fromJSON(inputs.job).install.preinstalled }}
      run: |
        accelci=$(bash "$GITHUB_ACTION_PATH/action/install.sh")
        echo "accelci=$accelci" >>"$GITHUB_OUTPUT"
        "$accelci" action prepare "$INPUT_COMMAND" -c "$INPUT_CONFIG" --scope "$INPUT_SCOPE" --job "$INPUT_JOB"

    - name: Plan
      id: plan
      if: inputs.command == 'plan'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SCOPE: ${{ inputs.scope }}
        ACCELCI_DISABLED: ${{ inputs.disabled }}
        ACCELCI_DRAFT_GATE: ${{ inputs.draft-gate }}
        ACCELCI_HAS_STEPS: ${{ inputs.has-steps }}
        ACCELCI_RUNNER_TOKEN: ${{ inputs.runner-token }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$INPUT_ACCELCI" plan -c "$INPUT_CONFIG" --scope "$INPUT_SCOPE" --out "$INPUT_FOLDER/out"

    - name: Set up the tests' Python
      if: (inputs.command == 'start' || inputs.command == 'run' && !inputs.started) && fromJSON(inputs.job).python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ fromJSON(inputs.job).python }}

    - name: Record the environment
      if: inputs.command == 'start'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
      run: exec "$INPUT_ACCELCI" action start "$INPUT_FOLDER/environment.json"

    - name: Restore pip's downloads
      id: pip
      if: inputs.command == 'run' && fromJSON(inputs.job).pip-cache
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ env.PIP_CACHE_DIR || '~/.cache/pip' }}
        key: ${{ fromJSON(inputs.job).pip-cache.key }}
        restore-keys: ${{ fromJSON(inputs.job).pip-cache.prefix }}

    - name: Fetch the frozen timings
      if: inputs.command == 'run' && fromJSON(inputs.job).timings
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: ${{ fromJSON(inputs.job).timings }}
        path: ${{ steps.tool.outputs.folder }}/in

    - name: Run
      if: inputs.command == 'run'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_STARTED: ${{ inputs.started }}
        INPUT_WHICH: ${{ fromJSON(inputs.job).id && '--job=-' || format('--target={0}', inputs.target) }}
      # A cancel signals only the step's first process. Tests could read its OIDC token in /proc.
      # `job` and `needs` grow with the config, and Linux allows 128 KiB in a variable, so they go to stdin.
      # The shell expands nothing in a quoted here-document, and no line that toJSON writes can end it.
      run: | # zizmor: ignore[template-injection]
        unset ACTIONS_ID_TOKEN_REQUEST_TOKEN ACTIONS_ID_TOKEN_REQUEST_URL
        exec "$INPUT_ACCELCI" run -c "$INPUT_CONFIG" "$INPUT_WHICH" --setup \
          --timings "$INPUT_FOLDER/in/timings.json" --out "$INPUT_FOLDER/out" <<'END_OF_JSON'
        ${{ toJSON(fromJSON(inputs.job)) }}
        END_OF_JSON

    - name: Save pip's downloads
      if: inputs.command == 'run' && fromJSON(inputs.job).pip-cache.save && steps.pip.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ env.PIP_CACHE_DIR || '~/.cache/pip' }}
        key: ${{ fromJSON(inputs.job).pip-cache.key }}

    - name: Add the failed steps to the results
      if: always() && inputs.command == 'finish' && steps.tool.outcome == 'success'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_RESULTS: ${{ inputs.results }}
        INPUT_STEPS: ${{ inputs.steps }}
      run: | # zizmor: ignore[template-injection]
        exec "$INPUT_ACCELCI" action finish -c "$INPUT_CONFIG" --job - --results "$INPUT_RESULTS" \
          --steps "$INPUT_STEPS" --out "$INPUT_FOLDER/out" <<'END_OF_JSON'
        ${{ toJSON(fromJSON(inputs.job)) }}
        END_OF_JSON

    - name: Take secrets out of the results
      id: redact
      if: always() && steps.tool.outputs.artifact && (fromJSON(inputs.job).secrets[0] || inputs.started)
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_STARTED: ${{ inputs.started }}
        INPUT_SECRETS: ${{ join(fromJSON(inputs.job).secrets, ' ') }}
      run: exec "$INPUT_ACCELCI" action redact "$INPUT_FOLDER/out" "$INPUT_SECRETS"

    - name: Lint
      if: inputs.command == 'lint'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_BASE: ${{ github.event.pull_request.base.sha }}
        INPUT_HEAD: ${{ github.event.pull_request.head.sha }}
      run: exec bash "$GITHUB_ACTION_PATH/action/lint.sh"

    - name: Fetch the plan and the results
      if: inputs.command == 'gate' || inputs.command == 'report' || inputs.command == 'issue'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.tool.outputs.pattern }}
        path: ${{ steps.tool.outputs.folder }}/in

    - name: Gate
      if: inputs.command == 'gate'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: | # zizmor: ignore[template-injection]
        exec "$INPUT_ACCELCI" gate "$INPUT_FOLDER/in" -c "$INPUT_CONFIG" --needs - <<'END_OF_JSON'
        ${{ toJSON(fromJSON(inputs.needs || '{}')) }}
        END_OF_JSON

    - name: Report
      id: report
      if: inputs.command == 'report'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_AUTHOR: ${{ inputs.author }}
        INPUT_EXIT_ZERO: ${{ inputs.fail-on-red == 'false' && 'yes' || '' }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: | # zizmor: ignore[template-injection]
        exec "$INPUT_ACCELCI" report "$INPUT_FOLDER/in" -c "$INPUT_CONFIG" --needs - \
          --target "$INPUT_TARGET" --publish --author "$INPUT_AUTHOR" ${INPUT_EXIT_ZERO:+--exit-zero} \
          --html "$INPUT_FOLDER/report.html" --out "$INPUT_FOLDER/out" <<'END_OF_JSON'
        ${{ toJSON(fromJSON(inputs.needs || '{}')) }}
        END_OF_JSON

    - name: Keep the issue
      if: inputs.command == 'issue'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SCOPE: ${{ inputs.scope }}
        INPUT_AUTHOR: ${{ inputs.author }}
        INPUT_LABELS: ${{ inputs.labels }}
        INPUT_ASSIGNEES: ${{ inputs.assignees }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: | # zizmor: ignore[template-injection]
        exec "$INPUT_ACCELCI" action issue "$INPUT_FOLDER/in" -c "$INPUT_CONFIG" --needs - \
          --scope "$INPUT_SCOPE" --author "$INPUT_AUTHOR" --labels="$INPUT_LABELS" --assignees="$INPUT_ASSIGNEES" \
          --out "$INPUT_FOLDER/out" <<'END_OF_JSON'
        ${{ toJSON(fromJSON(inputs.needs || '{}')) }}
        END_OF_JSON

    - name: Answer the event
      if: inputs.command == 'comment' || inputs.command == 'wait' || inputs.command == 'respond'
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_AUTHOR: ${{ inputs.command == 'comment' && inputs.author || '' }}
        ACCELCI_DISABLED: ${{ inputs.disabled }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$INPUT_ACCELCI" action "$INPUT_COMMAND" -c "$INPUT_CONFIG" ${INPUT_AUTHOR:+--author="$INPUT_AUTHOR"}

    # These go first, so that the results can link to them. If they fail, the results still go.
    - name: Upload the suites' artifacts
      id: files
      if: always() && steps.tool.outputs.files && (!fromJSON(inputs.job).secrets[0] && !inputs.started || steps.redact.outcome == 'success')
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.tool.outputs.files }}
        path: ${{ steps.tool.outputs.folder }}/out/accelci-artifacts
        include-hidden-files: true
        retention-days: ${{ inputs.retention-days }}
        if-no-files-found: ignore

    - name: Link the results to the artifacts
      if: always() && steps.files.outputs.artifact-id
      shell: bash
      env:
        INPUT_ACCELCI: ${{ steps.tool.outputs.accelci }}
        INPUT_FOLDER: ${{ steps.tool.outputs.folder }}
        INPUT_UPLOAD: ${{ steps.files.outputs.artifact-id }}
      run: exec "$INPUT_ACCELCI" action link "$INPUT_FOLDER/out" "$INPUT_UPLOAD"

    - name: Upload
      id: upload
      if: always() && steps.tool.outputs.artifact && (!fromJSON(inputs.job).secrets[0] && !inputs.started || steps.redact.outcome == 'success')
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.tool.outputs.artifact }}
        path: |
          ${{ steps.tool.outputs.folder }}/out
          !${{ steps.tool.outputs.folder }}/out/accelci-artifacts
        overwrite: ${{ inputs.command == 'report' || inputs.command == 'finish' || inputs.command == 'issue' }}
        retention-days: ${{ inputs.command != 'issue' && inputs.retention-days || '' }}
        if-no-files-found: ignore

    - name: Upload the HTML report
      id: html
      if: always() && inputs.command == 'report' && steps.tool.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.tool.outputs.html }}
        path: ${{ steps.tool.outputs.folder }}/report.html
        overwrite: true
        retention-days: ${{ inputs.retention-days }}
        if-no-files-found: ignore

    - name: Upload the branch's baseline
      id: baseline
      if: always() && steps.report.outputs.baseline
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.report.outputs.baseline }}
        path: ${{ steps.tool.outputs.folder }}/out/baseline.json
        overwrite: true

    - name: Explain a failed upload
      if: always() && (steps.upload.outcome == 'failure' || steps.html.outcome == 'failure' || steps.baseline.outcome == 'failure')
      shell: bash
      run: >-
        echo "::error title=accelci::An artifact was not uploaded, and accelci passes its plan and results on as artifacts.
        If the log above names the storage quota, delete old artifacts or raise the quota, and lower retention-days in the config.
        GitHub takes 6 to 12 hours to recount. Then re-run all jobs."
